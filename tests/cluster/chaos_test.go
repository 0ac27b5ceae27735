package cluster

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/chaos"
)

// numberIn reads a variable, if it is set.
func numberIn(t *testing.T, variable string, otherwise int) int {
	text := os.Getenv(variable)
	if text == "" {
		return otherwise
	}
	number, err := strconv.Atoi(text)
	require.NoError(t, err, variable)
	return number
}

func TestClusterSurvivesEachFault(t *testing.T) {
	t.Parallel()
	t.Log(chaos.Run(t, chaos.Config{Seed: uint64(numberIn(t, "JETINFER_TEST_SEED", 1)), TaskRate: 15, LiveRate: 20, LargeEvery: 500}))
}
