// Package tasks tests, through the built binary, durable tasks, and the data that earlier releases stored.
package tasks

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
