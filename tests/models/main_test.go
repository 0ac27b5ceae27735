// Package models tests, through the built binary, a model's life: push, load, versions, health, GPUs and removal.
package models

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
