// Package tests drives the built binary end to end, as its users do.
package tests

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
