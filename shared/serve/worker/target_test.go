package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOneStalledRunDoesNotMakeAModelSlow(t *testing.T) {
	var stats laneStats
	run := func(took time.Duration, jobs int) {
		for range jobs {
			stats.recordRun(took, jobs)
		}
	}
	run(time.Millisecond, 32)
	require.EqualValues(t, 80*32, stats.finishedIn(lineTime))

	run(50*time.Millisecond, 32)
	run(20*time.Millisecond, 1)
	require.True(t, stats.quick(0))
	require.Greater(t, stats.finishedIn(lineTime), int64(200))

	for range 8 {
		run(50*time.Millisecond, 32)
	}
	require.False(t, stats.quick(0))
}
