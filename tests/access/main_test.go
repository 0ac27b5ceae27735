// Package access tests, through the built binary, keys, TLS, and what callers can see of each other.
package access

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) {
	if target := os.Getenv(forwardVariable); target != "" {
		forwardInherited(target)
		return
	}
	os.Exit(mesh.Main(m))
}
