package tasks

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestALongTaskRunsOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := fixture.AddErrand(t, dir, "errand")
	m := mesh.New(t)
	m.Push(dir)
	processes := []*mesh.Process{m.Gateway(), m.Replica("model", "errand"), m.Replica("model", "errand")}
	id := fixture.TaskSubmit(t, m, "errand", "hold long")
	e.Await(t, "hold long", 1)

	// A frozen broker hears no renewals, and starts again with the message's ack wait expired.
	m.Broker.Signal(syscall.SIGSTOP)
	mesh.Becomes(t, "the broker has stopped", func() int { return m.Get("/api/tasks/" + id).Status }, 503, 200)
	m.Restart()
	for _, process := range processes {
		process.Await("reconnected")
	}
	// The idle replica runs this once the ack wait would have expired again.
	taskAllSucceed(t, m, fixture.TaskSubmit(t, m, "errand?delay="+(wire.AckWait+wire.KeepAlive).String(), "later"))
	e.Release(t, "hold long")
	taskAllSucceed(t, m, id)
	require.Equal(t, 1, e.Count(t, "hold long"))
}

func TestTasksWhenReplicasEnd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	deadly := fixture.AddErrand(t, dir, "deadly", "batch: {max_rows: 4}", "tasks: {attempts: 2}")
	drained, frozen := fixture.AddErrand(t, dir, "drained", "tasks: {attempts: 1}"), fixture.AddErrand(t, dir, "frozen")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()

	fixture.ShareMesh(t, m, "a task that kills replicas fails alone", func(t *testing.T, m *mesh.Mesh) {
		before, killer, after := fixture.TaskSubmit(t, m, deadly.Name, "before"), fixture.TaskSubmit(t, m, deadly.Name, "kill"), fixture.TaskSubmit(t, m, deadly.Name, "after")
		for range 2 {
			m.Start("model", deadly.Name).Wait()
		}
		m.Replica("model", deadly.Name)
		require.Equal(t, infer.ModelCrashed, fixture.TaskEnds(t, m, killer, task.Failed, 2).Code)
		fixture.TaskEnds(t, m, before, task.Succeeded, 2)
		fixture.TaskEnds(t, m, after, task.Succeeded, 2)
		require.ElementsMatch(t, [][]string{{"before", "kill", "after"}, {"before"}, {"kill"}, {"after"}}, deadly.Runs(t))
	})

	fixture.ShareMesh(t, m, "a drain costs no attempt", func(t *testing.T, m *mesh.Mesh) {
		id := fixture.TaskSubmit(t, m, drained.Name, "hold on")
		replica := m.Replica("model", drained.Name, "--drain-timeout", "100ms")
		drained.Await(t, "hold on", 1)
		replica.Stop()
		status := fixture.TaskStatus(t, m, id)
		require.Equal(t, task.Queued, status.State)
		require.Zero(t, status.Attempts)

		replica = m.Replica("model", drained.Name, "--drain-timeout", "10m")
		drained.Await(t, "hold on", 2)
		replica.Signal(syscall.SIGTERM)
		drained.Release(t, "hold on")
		require.Zero(t, replica.Wait())
		taskAllSucceed(t, m, id)
	})

	fixture.ShareMesh(t, m, "a replica that wakes late cannot overwrite the result", func(t *testing.T, m *mesh.Mesh) {
		id := fixture.TaskSubmit(t, m, frozen.Name, "hold still")
		sleeper := m.Replica("model", frozen.Name, "--drain-timeout", "1h")
		frozen.Await(t, "hold still", 1)
		sleeper.Signal(syscall.SIGSTOP)
		successor := m.Replica("model", frozen.Name)
		frozen.Await(t, "hold still", 2)
		frozen.Release(t, "hold still")
		status := fixture.TaskEnds(t, m, id, task.Succeeded, 2)
		sleeper.Signal(syscall.SIGCONT)
		sleeper.Stop() // It ends only once it has dealt with its own result.
		require.Equal(t, status, fixture.TaskStatus(t, m, id))
		require.Equal(t, []int{successor.PID()}, mesh.Output[[]int](t, m.Get("/api/tasks/"+id+"/result"), "replica"))
	})
}
