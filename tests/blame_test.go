package tests

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestBadInputsHoldUpNobody(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := addErrand(t, dir, "errand")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	flood := func() {
		for range 30 {
			mesh.RequireError(t, m.Predict(e.name, errandBody("fail")), 500, "model_failed", "the errand went wrong")
		}
		for range 30 {
			taskSubmit(t, m, e.name, "fail")
		}
		taskEnds(t, m, taskSubmit(t, m, e.name, "good"), task.Succeeded, 1)
		require.Equal(t, http.StatusOK, m.Predict(e.name, errandBody("good")).Status)
	}
	only := m.Replica("model", e.name)
	flood()
	require.NotContains(t, only.Output(), "pausing", "no other replica could have taken the work")

	// Each may rest until the other has failed as often, but neither goes on to the longest rest.
	other := m.Replica("model", e.name)
	flood()
	require.NotContains(t, only.Output()+other.Output(), "pause=5s")
}

func TestAHungRequestHoldsUpNoBatchMate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The timeout only shortens the wait before a run is broken up.
	live, durable := addErrand(t, dir, "live", "batch: {max_rows: 8}", "timeout: 24s"), addErrand(t, dir, "durable", "batch: {max_rows: 8}", "timeout: 24s")
	m := mesh.Up(t, dir)
	const gate, hung, mates = "hold gate", "hold for long", 20
	// closeGate keeps the instance busy, so that a backlog forms. After so large a request, the next is pulled alone.
	closeGate := func(t *testing.T, m *mesh.Mesh, e errand) {
		m.Send(e.name, errandBody(slices.Repeat([]string{gate}, 8)...))
		e.await(t, gate, 1)
	}
	requireLastAndAlone := func(t *testing.T, e errand) {
		mesh.Until(t, "the suspect runs last", func() bool {
			runs := e.runs(t)
			return slices.Equal(runs[len(runs)-1], []string{hung})
		})
		merged := func(rows []string) bool { return len(rows) > 1 && slices.Contains(rows, hung) }
		require.True(t, slices.ContainsFunc(e.runs(t), merged), "it was never merged")
		e.release(t, hung)
	}

	shareMesh(t, m, "live", func(t *testing.T, m *mesh.Mesh) {
		js := jetStreamOf(t, m)
		closeGate(t, m, live)
		answers := []<-chan mesh.Answer{m.Send(live.name, errandBody("first"))}
		awaitLive(t, js, live.name, 2)
		suspect := m.Send(live.name, errandBody(hung))
		awaitLive(t, js, live.name, 3)
		for i := range mates {
			answers = append(answers, m.Send(live.name, errandBody(fmt.Sprint(i))))
		}
		awaitLive(t, js, live.name, 3+mates)
		live.release(t, gate)
		for _, answer := range answers {
			require.Equal(t, http.StatusOK, (<-answer).Status)
		}
		requireLastAndAlone(t, live)
		require.Equal(t, http.StatusOK, (<-suspect).Status)
	})

	shareMesh(t, m, "tasks", func(t *testing.T, m *mesh.Mesh) {
		closeGate(t, m, durable)
		ids := []string{taskSubmit(t, m, durable.name, "first")}
		suspect := taskSubmit(t, m, durable.name, hung)
		for i := range mates {
			ids = append(ids, taskSubmit(t, m, durable.name, fmt.Sprint(i)))
		}
		durable.release(t, gate)
		for _, id := range ids {
			taskEnds(t, m, id, task.Succeeded, 1)
		}
		requireLastAndAlone(t, durable)
		taskEnds(t, m, suspect, task.Succeeded, 1)
	})
}

func TestHealthyTasksDoNotFailByDefault(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	preempted, dependent := addErrand(t, dir, "preempted"), addErrand(t, dir, "dependent")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()

	shareMesh(t, m, "replicas are killed and frozen", func(t *testing.T, m *mesh.Mesh) {
		const row = "hold on"
		id := taskSubmit(t, m, preempted.name, row)
		var frozen *mesh.Process
		for i, fault := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP} {
			frozen = m.Replica("model", preempted.name, "--drain-timeout", "1h")
			preempted.await(t, row, i+1)
			frozen.Signal(fault)
		}
		m.Replica("model", preempted.name)
		preempted.await(t, row, 4)
		frozen.Signal(syscall.SIGCONT)
		frozen.Stop() // It would wait for the row, if it went on computing what it has lost.
		preempted.release(t, row)
		taskEnds(t, m, id, task.Succeeded, 4)
	})

	shareMesh(t, m, "a dependency restarts", func(t *testing.T, m *mesh.Mesh) {
		const row = "fail for now"
		m.Replica("model", dependent.name)
		id := taskSubmit(t, m, dependent.name, row)
		mesh.Until(t, "the third attempt has ended", func() bool {
			status := taskStatus(t, m, id)
			return status.Attempts >= 3 && status.State != task.Running
		})
		dependent.release(t, row)
		taskRequireEcho(t, m, id, row)
	})
}
