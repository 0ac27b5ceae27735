//go:build chaos

package cluster

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/chaos"
)

func TestChaos(t *testing.T) {
	report := chaos.Run(t, chaos.Config{
		Seed:       uint64(numberIn(t, "JETINFER_TEST_SEED", rand.N(1_000_000))),
		Faults:     numberIn(t, "JETINFER_CHAOS_FAULTS", 200),
		Tasks:      numberIn(t, "JETINFER_CHAOS_TASKS", 100_000),
		TaskRate:   numberIn(t, "JETINFER_CHAOS_RATE", 300),
		LiveRate:   100,
		LargeEvery: numberIn(t, "JETINFER_CHAOS_LARGE", 500),
		Timed:      true,
	})
	fmt.Print("\n", report) // The log of a test that passes is not shown.
}
