package serving

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestBadInputsHoldUpNobody(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := fixture.AddErrand(t, dir, "errand")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	flood := func() {
		for range 30 {
			mesh.RequireError(t, m.Predict(e.Name, fixture.ErrandBody("fail")), 500, "model_failed", "the errand went wrong")
		}
		for range 30 {
			fixture.TaskSubmit(t, m, e.Name, "fail")
		}
		fixture.TaskEnds(t, m, fixture.TaskSubmit(t, m, e.Name, "good"), task.Succeeded, 1)
		require.Equal(t, http.StatusOK, m.Predict(e.Name, fixture.ErrandBody("good")).Status)
	}
	only := m.Replica("model", e.Name)
	flood()
	require.NotContains(t, only.Output(), "pausing", "no other replica could have taken the work")

	// Each may rest until the other has failed as often, but neither goes on to the longest rest.
	other := m.Replica("model", e.Name)
	flood()
	require.NotContains(t, only.Output()+other.Output(), "pause=5s")
}

func TestAHungRequestHoldsUpNoBatchMate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The timeout only shortens the wait before a run is broken up.
	live, durable := fixture.AddErrand(t, dir, "live", "batch: {max_rows: 8}", "timeout: 24s"), fixture.AddErrand(t, dir, "durable", "batch: {max_rows: 8}", "timeout: 24s")
	m := mesh.Up(t, dir)
	const gate, hung, mates = "hold gate", "hold for long", 20
	// closeGate keeps the instance busy, so that a backlog forms. After so large a request, the next is pulled alone.
	closeGate := func(t *testing.T, m *mesh.Mesh, e fixture.Errand) {
		m.Send(e.Name, fixture.ErrandBody(slices.Repeat([]string{gate}, 8)...))
		e.Await(t, gate, 1)
	}
	requireLastAndAlone := func(t *testing.T, e fixture.Errand) {
		mesh.Until(t, "the suspect runs last", func() bool {
			runs := e.Runs(t)
			return slices.Equal(runs[len(runs)-1], []string{hung})
		})
		merged := func(rows []string) bool { return len(rows) > 1 && slices.Contains(rows, hung) }
		require.True(t, slices.ContainsFunc(e.Runs(t), merged), "it was never merged")
		e.Release(t, hung)
	}

	fixture.ShareMesh(t, m, "live", func(t *testing.T, m *mesh.Mesh) {
		js := fixture.JetStreamOf(t, m)
		closeGate(t, m, live)
		answers := []<-chan mesh.Answer{m.Send(live.Name, fixture.ErrandBody("first"))}
		fixture.AwaitLive(t, js, live.Name, 2)
		suspect := m.Send(live.Name, fixture.ErrandBody(hung))
		fixture.AwaitLive(t, js, live.Name, 3)
		for i := range mates {
			answers = append(answers, m.Send(live.Name, fixture.ErrandBody(fmt.Sprint(i))))
		}
		fixture.AwaitLive(t, js, live.Name, 3+mates)
		live.Release(t, gate)
		for _, answer := range answers {
			require.Equal(t, http.StatusOK, (<-answer).Status)
		}
		requireLastAndAlone(t, live)
		require.Equal(t, http.StatusOK, (<-suspect).Status)
	})

	fixture.ShareMesh(t, m, "tasks", func(t *testing.T, m *mesh.Mesh) {
		closeGate(t, m, durable)
		ids := []string{fixture.TaskSubmit(t, m, durable.Name, "first")}
		suspect := fixture.TaskSubmit(t, m, durable.Name, hung)
		for i := range mates {
			ids = append(ids, fixture.TaskSubmit(t, m, durable.Name, fmt.Sprint(i)))
		}
		durable.Release(t, gate)
		for _, id := range ids {
			fixture.TaskEnds(t, m, id, task.Succeeded, 1)
		}
		requireLastAndAlone(t, durable)
		fixture.TaskEnds(t, m, suspect, task.Succeeded, 1)
	})
}

func TestHealthyTasksDoNotFailByDefault(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	preempted, dependent := fixture.AddErrand(t, dir, "preempted"), fixture.AddErrand(t, dir, "dependent")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()

	fixture.ShareMesh(t, m, "replicas are killed and frozen", func(t *testing.T, m *mesh.Mesh) {
		const row = "hold on"
		id := fixture.TaskSubmit(t, m, preempted.Name, row)
		var frozen *mesh.Process
		for i, fault := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP} {
			frozen = m.Replica("model", preempted.Name, "--drain-timeout", "1h")
			preempted.Await(t, row, i+1)
			frozen.Signal(fault)
		}
		m.Replica("model", preempted.Name)
		preempted.Await(t, row, 4)
		frozen.Signal(syscall.SIGCONT)
		frozen.Stop() // It would wait for the row, if it went on computing what it has lost.
		preempted.Release(t, row)
		fixture.TaskEnds(t, m, id, task.Succeeded, 4)
	})

	fixture.ShareMesh(t, m, "a dependency restarts", func(t *testing.T, m *mesh.Mesh) {
		const row = "fail for now"
		m.Replica("model", dependent.Name)
		id := fixture.TaskSubmit(t, m, dependent.Name, row)
		mesh.Until(t, "the third attempt has ended", func() bool {
			status := fixture.TaskStatus(t, m, id)
			return status.Attempts >= 3 && status.State != task.Running
		})
		dependent.Release(t, row)
		fixture.TaskRequireEcho(t, m, id, row)
	})
}
