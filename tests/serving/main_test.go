// Package serving tests, through the built binary, the way of a live request: queues, batches, ensembles, overload, faults, scaling and metrics.
package serving

import (
	"os"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }
