package tasks

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func taskSubmitMany(t *testing.T, m *mesh.Mesh, model string, n int) (ids []string) {
	t.Helper()
	for i := range n {
		ids = append(ids, fixture.TaskSubmit(t, m, model, fmt.Sprint("task ", i)))
	}
	return ids
}

func taskAllSucceed(t *testing.T, m *mesh.Mesh, ids ...string) {
	t.Helper()
	for _, id := range ids {
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
	}
}

func taskAwaitGauge(t *testing.T, m *mesh.Mesh, line string) {
	t.Helper()
	mesh.Until(t, "the metrics have "+line, func() bool { return strings.Contains(m.Get("/metrics").Body, "\njetinfer_"+line+"\n") })
}

func TestTaskScheduling(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	backlog, starved := fixture.AddErrand(t, dir, "backlog", "batch: {max_rows: 4}"), fixture.AddErrand(t, dir, "starved")
	apart, mates := fixture.AddErrand(t, dir, "apart", "batch: {max_rows: 4}"), fixture.AddErrand(t, dir, "mates", "batch: {max_rows: 4}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	js := fixture.JetStreamOf(t, m)

	fixture.ShareMesh(t, m, "a backlog runs in batches, and a live request goes ahead of it", func(t *testing.T, m *mesh.Mesh) {
		ids := append([]string{fixture.TaskSubmit(t, m, backlog.Name, "hold first")}, taskSubmitMany(t, m, backlog.Name, 39)...)
		require.Equal(t, task.Queued, fixture.TaskStatus(t, m, ids[0]).State)
		taskAwaitGauge(t, m, `queue_waiting{lane="tasks",model="backlog"} 40`)
		lane := m.Queues(backlog.Name).Lanes[infer.Tasks]
		require.Positive(t, lane.Bytes)
		require.Positive(t, lane.OldestAgeSeconds)

		m.Replica("model", backlog.Name)
		backlog.Await(t, "hold first", 1)
		taskAwaitGauge(t, m, `queue_waiting{lane="tasks",model="backlog"} 36`)
		taskAwaitGauge(t, m, `worker_running{model="backlog"} 4`)
		live := m.Send(backlog.Name, fixture.ErrandBody("live"))
		fixture.AwaitLive(t, js, backlog.Name, 1)
		backlog.Release(t, "hold first")
		require.Equal(t, 200, (<-live).Status)
		taskAllSucceed(t, m, ids...)

		runs := backlog.Runs(t)
		require.Len(t, runs, 11, "%q", runs)
		require.Contains(t, runs[1:3], []string{"live"}, "%q", runs)
		for _, gauge := range []string{"queue_waiting", "queue_bytes", "queue_oldest_age_seconds"} {
			taskAwaitGauge(t, m, gauge+`{lane="tasks",model="backlog"} 0`)
		}
	})

	fixture.ShareMesh(t, m, "live load does not starve tasks", func(t *testing.T, m *mesh.Mesh) {
		ids := taskSubmitMany(t, m, starved.Name, 3)
		var answers []<-chan mesh.Answer
		for range 60 {
			answers = append(answers, m.Send(starved.Name, fixture.ErrandBody("live")))
		}
		fixture.AwaitLive(t, js, starved.Name, len(answers))
		m.Replica("model", starved.Name)
		taskAllSucceed(t, m, ids...)
		for _, answer := range answers {
			require.Equal(t, 200, (<-answer).Status)
		}
		runs := slices.Concat(starved.Runs(t)...)
		require.Equal(t, "live", runs[0])
		require.Contains(t, runs[:30], "task 2", "%q", runs)
	})

	fixture.ShareMesh(t, m, "a replica holds only the tasks that it runs", func(t *testing.T, m *mesh.Mesh) {
		// None of these can share a run with the one before it.
		held := fixture.TaskSubmit(t, m, apart.Name, "hold here")
		ids := []string{
			fixture.TaskSubmit(t, m, apart.Name+"?param.seed=1", "other parameters"),
			mesh.Decode[task.Status](t, fixture.TaskPost(m, apart.Name, fixture.ErrandBody("four", "rows", "at", "once"))).ID,
		}
		m.Replica("model", apart.Name)
		apart.Await(t, "hold here", 1)
		require.Equal(t, []string{held}, taskIDs(fixture.TaskList(t, m, "model=apart&state=running")))
		m.Replica("model", apart.Name)
		taskAllSucceed(t, m, ids...)
		require.Equal(t, task.Running, fixture.TaskStatus(t, m, held).State)
	})

	fixture.ShareMesh(t, m, "cancel interrupts a run at no cost to its batch-mates", func(t *testing.T, m *mesh.Mesh) {
		unwanted, running := fixture.TaskSubmit(t, m, mates.Name, "unwanted"), fixture.TaskSubmit(t, m, mates.Name, "hold for ever")
		ids := taskSubmitMany(t, m, mates.Name, 3)
		cancelled := fixture.TaskAct(t, m, unwanted, "cancel")
		require.Equal(t, cancelled, fixture.TaskAct(t, m, unwanted, "cancel"))
		m.Replica("model", mates.Name)
		mates.Await(t, "hold for ever", 1)
		require.Equal(t, task.Cancelled, fixture.TaskAct(t, m, running, "cancel").State)
		taskAllSucceed(t, m, ids...)
		fixture.TaskAwaitEmptyQueue(t, js, mates.Name)
		require.Equal(t, [][]string{{"hold for ever", "task 0", "task 1", "task 2"}, {"task 0", "task 1", "task 2"}}, mates.Runs(t))
		fixture.TaskEnds(t, m, running, task.Cancelled, 1)
		require.Equal(t, cancelled, fixture.TaskEnds(t, m, unwanted, task.Cancelled, 0))
		fixture.TaskAnnouncements(t, js, mates.Name, func(status task.Status) bool { return status == cancelled })
	})
}

func TestQueuedTasksOutrankChangesToTheirModel(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Gateway()

	fixture.ShareMesh(t, m, "its removal", func(t *testing.T, m *mesh.Mesh) {
		dir := t.TempDir()
		fixture.AddErrand(t, dir, "versioned/1")
		fixture.AddErrand(t, dir, "versioned/2")
		m.Push(dir)
		id := fixture.TaskSubmit(t, m, "versioned?version=1", "waiting")
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "versioned/1")))
		commands := [][]string{{"push", dir}, {"remove", "versioned"}}
		for _, command := range commands {
			output, exitCode := m.Run(command...)
			require.Equal(t, 1, exitCode, output)
			require.Contains(t, output, "1 unfinished")
		}
		require.Equal(t, task.Cancelled, fixture.TaskAct(t, m, id, "cancel").State)
		m.Push(dir)
		mesh.Until(t, "the gateway knows that version 1 is gone", func() bool { return m.Get("/v2/models/versioned/versions/1").Status == 404 })
		mesh.RequireError(t, m.Post("/api/tasks/"+id+"/retry", ""), 409, "conflict", "cannot run again")
		output, exitCode := m.Run(commands[1]...)
		require.Zero(t, exitCode, output)
		mesh.RequireError(t, m.Get("/api/tasks/"+id), 404, "not_found", "")
	})

	fixture.ShareMesh(t, m, "a lower tasks.max_queued", func(t *testing.T, m *mesh.Mesh) {
		dir := t.TempDir()
		fixture.AddErrand(t, dir, "bounded", "tasks: {max_queued: 6}")
		m.Push(dir)
		keyed := fixture.TaskSubmit(t, m, "bounded", "keyed", "Idempotency-Key", "a")
		ids := append(taskSubmitMany(t, m, "bounded", 5), keyed)
		refused := fixture.TaskPost(m, "bounded", fixture.ErrandBody("too many"))
		mesh.RequireError(t, refused, 503, "queue_full", "tasks.max_queued")
		require.NotEmpty(t, refused.Header.Get("Retry-After"))
		require.Equal(t, keyed, fixture.TaskSubmit(t, m, "bounded", "keyed", "Idempotency-Key", "a"))

		fixture.AddErrand(t, dir, "bounded", "tasks: {max_queued: 2}")
		m.Push(dir)
		m.Replica("model", "bounded")
		taskAllSucceed(t, m, ids...)
		fixture.TaskAwaitEmptyQueue(t, fixture.JetStreamOf(t, m), "bounded")
		taskSubmitMany(t, m, "bounded?delay=1h", 2)
		mesh.RequireError(t, fixture.TaskPost(m, "bounded", fixture.ErrandBody("too many")), 503, "queue_full", "2 unfinished tasks")
	})
}
