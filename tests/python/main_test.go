// Package python runs the tests of the Python package in python/, as a wheel with the binary installs it.
package python

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
