// Package cli tests, through the built binary, the commands that call a mesh, and the Go client that they use.
package cli

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
