package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPatienceGrowsWithAModelsLoads(t *testing.T) {
	var timer loadTimer
	start := time.Now()
	overdue := func(second int, replica string, serving bool) bool {
		timer.tick(start.Add(time.Duration(second) * time.Second))
		return timer.overdue(replica, serving)
	}
	require.False(t, overdue(0, "first", false))
	require.False(t, overdue(30, "first", false))
	require.True(t, overdue(31, "first", false))
	require.True(t, overdue(32, "first", false), "it stays overdue, though the patience has doubled")
	require.False(t, overdue(100, "first", true))

	require.False(t, overdue(200, "second", false))
	require.False(t, overdue(500, "second", false), "a load has been seen to take a third of this")
	require.True(t, overdue(501, "second", false))
}
