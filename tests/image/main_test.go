//go:build deploy

// Package image runs the steps of Dockerfiles, and then their images, in a Debian root and with no container engine. It needs to be root.
package image

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
