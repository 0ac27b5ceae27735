//go:build full

package tasks

import (
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestTasksSurviveKillsOfUp(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, fixture.TaskStormModels(t))
	storm := fixture.StartTaskStorm(t, m, 12)
	for range 6 {
		storm.AwaitMoment()
		m.Restart()
	}
	storm.Verify(m)
}

// With this many callers, writes are coalesced and go as atomic batches, which a kill can cut in the middle.
func TestTasksSurviveBrokerKillsInAFlood(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(fixture.TaskStormModels(t))
	m.Gateway()
	m.Replica("model", "errand")
	m.Replica("ensemble", "chain")
	storm := fixture.StartTaskStorm(t, m, 128)
	for kill := range 4 {
		mesh.Until(t, "more tasks were accepted", func() bool { return storm.Accepted() > 150*(kill+1) })
		m.Restart()
	}
	storm.Verify(m)
}
