// Package cluster tests, through the built binary, the broker: start-up, clusters, and other releases of NATS.
package cluster

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
