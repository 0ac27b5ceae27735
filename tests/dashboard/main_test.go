//go:build browser

// Package dashboard tests, through the built binary, the dashboard in Chromium.
package dashboard

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
