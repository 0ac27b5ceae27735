package tasks

import (
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// taskStep returns the task that runs a step of parent on a model.
func taskStep(t *testing.T, m *mesh.Mesh, model, parent string) task.Status {
	t.Helper()
	steps := slices.DeleteFunc(fixture.TaskList(t, m, "model="+model), func(status task.Status) bool { return status.Parent != parent })
	require.NotEmpty(t, steps)
	return steps[0]
}

func TestEnsembleTasks(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, second := fixture.AddErrand(t, dir, "first"), fixture.AddErrand(t, dir, "second", "tasks: {attempts: 1}")
	fixture.AddErrandChain(t, dir, "chain", first, second)
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	m.Start("model", "first", "second").AwaitNth(2, "msg=serving")
	// reachSecond returns a task whose first step has finished, and whose second has begun.
	reachSecond := func(t *testing.T, text string) string {
		first.Release(t, text)
		id := fixture.TaskSubmit(t, m, "chain", text)
		second.Await(t, text, 1)
		return id
	}

	t.Run("resume after a drain and a kill", func(t *testing.T) {
		m := m.For(t)
		replica := m.Replica("ensemble", "chain")
		id := reachSecond(t, "hold resumed")
		mesh.Until(t, "half of the steps are done", func() bool { return fixture.TaskStatus(t, m, id).Progress == 0.5 })
		replica.Stop()
		require.Zero(t, fixture.TaskStatus(t, m, id).Attempts)
		replica = m.Replica("ensemble", "chain")
		mesh.Until(t, "the task has resumed", func() bool { return fixture.TaskStatus(t, m, id).Progress == 0.5 })
		replica.Kill()
		second.Release(t, "hold resumed")
		m.Replica("ensemble", "chain")
		fixture.TaskEnds(t, m, id, task.Succeeded, 2)
		fixture.TaskRequireEcho(t, m, id, "hold resumed")
		require.Equal(t, 1, first.Count(t, "hold resumed"))
		require.Equal(t, 1, second.Count(t, "hold resumed"))
	})

	m.Replica("ensemble", "chain")
	t.Run("cancel reaches the running step, and retry resumes there", func(t *testing.T) {
		id := reachSecond(t, "hold cancelled")
		fixture.TaskAct(t, m, id, "cancel")
		fixture.TaskEnds(t, m, taskStep(t, m, "second", id).ID, task.Cancelled, 1)
		second.Release(t, "hold cancelled")
		fixture.TaskAct(t, m, id, "retry")
		fixture.TaskRequireEcho(t, m, id, "hold cancelled")
		require.Equal(t, 1, first.Count(t, "hold cancelled"))
	})

	t.Run("a failed step fails the task, and retry resumes there", func(t *testing.T) {
		id := reachSecond(t, "fail second")
		require.Contains(t, fixture.TaskEnds(t, m, id, task.Failed, 1).Error, `step "second"`)
		second.Release(t, "fail second")
		require.Equal(t, 1, mesh.Decode[task.Retries](t, m.Post("/api/tasks/retry", "")).Retried)
		fixture.TaskRequireEcho(t, m, id, "fail second")
		require.Equal(t, 1, first.Count(t, "fail second"))
	})

	t.Run("a cancelled step fails the task", func(t *testing.T) {
		id := reachSecond(t, "hold step")
		fixture.TaskAct(t, m, taskStep(t, m, "second", id).ID, "cancel")
		require.Contains(t, fixture.TaskEnds(t, m, id, task.Failed, 1).Error, "cancelled")
	})

	t.Run("a retry outlasts the late clean-up of the cancelled run", func(t *testing.T) {
		m := m.For(t)
		fixture.AddErrandChain(t, dir, "other", first, second)
		m.Push(dir)
		sleeper := m.Replica("ensemble", "other")
		first.Release(t, "hold late")
		id := fixture.TaskSubmit(t, m, "other", "hold late")
		second.Await(t, "hold late", 1)
		sleeper.Signal(syscall.SIGSTOP)
		m.Replica("ensemble", "other")
		fixture.TaskAct(t, m, id, "cancel")
		fixture.TaskAct(t, m, id, "retry")
		mesh.Until(t, "the retry waits for the second step", func() bool { return fixture.TaskStatus(t, m, id).Progress == 0.5 })
		sleeper.Signal(syscall.SIGCONT)
		mesh.Until(t, "the step was withdrawn", func() bool { return second.Count(t, "hold late") == 2 || fixture.TaskStatus(t, m, id).State.Final() })
		second.Release(t, "hold late")
		fixture.TaskRequireEcho(t, m, id, "hold late")
	})
}

// The first step's output shows that tasks need more room than was guessed, while further ones are being claimed.
func TestTasksThatFillAnEnsembleLeaveItsLiveLaneFree(t *testing.T) {
	t.Parallel()
	const signature = "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\n"
	dir := mesh.Folder(t, map[string]string{
		"grow/model.yaml": signature + "outputs: [{name: y, datatype: FP32, shape: [-1, -1]}]",
		"grow/model.py":   "import numpy\nclass Model:\n    def predict(self, inputs):\n        return {'y': numpy.ones((1, 100000), 'float32')}",
		"full/model.yaml": signature + `admit: {max_bytes: 2MiB}
steps:
  wide:  {model: grow, inputs: {x: x}}
  stuck: {model: absent, inputs: {x: wide.y}, when: "max(x) > 0"}
outputs: [{name: y, from: stuck.y}, {name: wide, from: wide.y}]`,
	})
	fixture.AddProbe(t, dir, "absent")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	m.Replica("model", "grow")
	m.Replica("ensemble", "full")
	const callers, each = 8, 25
	var submitting sync.WaitGroup
	for range callers {
		submitting.Go(func() {
			for range each {
				assert.Equal(t, 202, m.Post("/api/models/full/tasks", fixture.RowOf(1)).Status)
			}
		})
	}
	submitting.Wait()
	mesh.Until(t, "every task is counted, and some are stuck", func() bool {
		q := m.Queues("full")
		return q.Running+q.Lanes[infer.Tasks].Waiting == callers*each && m.Queues("absent").Lanes[infer.Tasks].Waiting > 0
	})
	require.Equal(t, 200, m.Predict("full", fixture.RowOf(0)).Status)
}
