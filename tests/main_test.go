// Package tests drives the built binary end to end, as its users do.
package tests

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
