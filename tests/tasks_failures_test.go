package tests

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestALongTaskRunsOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := addErrand(t, dir, "errand")
	m := mesh.New(t)
	m.Push(dir)
	processes := []*mesh.Process{m.Gateway(), m.Replica("model", "errand"), m.Replica("model", "errand")}
	id := taskSubmit(t, m, "errand", "hold long")
	e.await(t, "hold long", 1)

	// A frozen broker hears no renewals, and starts again with the hold lapsed.
	m.Broker.Signal(syscall.SIGSTOP)
	mesh.Until(t, "the broker has stopped", func() bool { return m.Get("/api/tasks/"+id).Status == 503 })
	m.Restart()
	for _, process := range processes {
		process.Await("reconnected")
	}
	// The idle replica runs this once the hold would have lapsed again.
	taskAllSucceed(t, m, taskSubmit(t, m, "errand?delay="+(wire.AckWait+wire.KeepAlive).String(), "later"))
	e.release(t, "hold long")
	taskAllSucceed(t, m, id)
	require.Equal(t, 1, e.count(t, "hold long"))
}

func TestTasksWhenReplicasEnd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	deadly := addErrand(t, dir, "deadly", "batch: {max_rows: 4}", "tasks: {attempts: 2}")
	drained, frozen := addErrand(t, dir, "drained", "tasks: {attempts: 1}"), addErrand(t, dir, "frozen")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()

	shareMesh(t, m, "a task that kills replicas fails alone", func(t *testing.T, m *mesh.Mesh) {
		before, killer, after := taskSubmit(t, m, deadly.name, "before"), taskSubmit(t, m, deadly.name, "kill"), taskSubmit(t, m, deadly.name, "after")
		for range 2 {
			m.Start("model", deadly.name).Wait()
		}
		m.Replica("model", deadly.name)
		require.Equal(t, infer.ModelCrashed, taskEnds(t, m, killer, task.Failed, 2).Code)
		taskEnds(t, m, before, task.Succeeded, 2)
		taskEnds(t, m, after, task.Succeeded, 2)
		require.ElementsMatch(t, [][]string{{"before", "kill", "after"}, {"before"}, {"kill"}, {"after"}}, deadly.runs(t))
	})

	shareMesh(t, m, "a drain costs no attempt", func(t *testing.T, m *mesh.Mesh) {
		id := taskSubmit(t, m, drained.name, "hold on")
		replica := m.Replica("model", drained.name, "--drain-timeout", "100ms")
		drained.await(t, "hold on", 1)
		replica.Stop()
		status := taskStatus(t, m, id)
		require.Equal(t, task.Queued, status.State)
		require.Zero(t, status.Attempts)

		replica = m.Replica("model", drained.name, "--drain-timeout", "10m")
		drained.await(t, "hold on", 2)
		replica.Signal(syscall.SIGTERM)
		drained.release(t, "hold on")
		require.Zero(t, replica.Wait())
		taskAllSucceed(t, m, id)
	})

	shareMesh(t, m, "a replica that wakes late cannot overwrite the result", func(t *testing.T, m *mesh.Mesh) {
		id := taskSubmit(t, m, frozen.name, "hold still")
		sleeper := m.Replica("model", frozen.name, "--drain-timeout", "1h")
		frozen.await(t, "hold still", 1)
		sleeper.Signal(syscall.SIGSTOP)
		successor := m.Replica("model", frozen.name)
		frozen.await(t, "hold still", 2)
		frozen.release(t, "hold still")
		status := taskEnds(t, m, id, task.Succeeded, 2)
		sleeper.Signal(syscall.SIGCONT)
		sleeper.Stop() // It ends only once it has dealt with its own result.
		require.Equal(t, status, taskStatus(t, m, id))
		require.Equal(t, []int{successor.PID()}, mesh.Output[[]int](t, m.Get("/api/tasks/"+id+"/result"), "replica"))
	})
}
