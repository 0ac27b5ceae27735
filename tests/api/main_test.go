// Package api tests, through the built binary, what callers see: HTTP, gRPC and NATS, streams and sequences, real clients, and bad input.
package api

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
