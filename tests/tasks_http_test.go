package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const taskProgressModel = `import time


class Model:
    def predict(self, inputs, progress):
        progress(0.25)
        time.sleep(600)
`

func taskIDs(tasks []task.Status) (ids []string) {
	for _, status := range tasks {
		ids = append(ids, status.ID)
	}
	return ids
}

func TestTasksOverHTTP(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	plain := addErrand(t, dir, "plain.v", "tasks: {attempts: 3}")
	flaky := addErrand(t, dir, "flaky", "tasks: {attempts: 3}")
	listed := addErrand(t, dir, "listed", "tasks: {attempts: 1}")
	addErrand(t, dir, "hasty", "tasks: {timeout: 200ms, attempts: 2}")
	addErrand(t, dir, "reporting")
	mesh.Write(t, dir, map[string]string{"reporting/model.py": taskProgressModel})
	m := mesh.Up(t, dir)

	t.Run("a long poll ends with the result", func(t *testing.T) {
		answer := taskPost(m, plain.name, errandBody("hold poll"))
		id := mesh.Decode[task.Status](t, answer).ID
		require.Equal(t, "/api/tasks/"+id, answer.Header.Get("Location"))
		plain.await(t, "hold poll", 1)
		require.Equal(t, task.Running, mesh.Decode[task.Status](t, m.Get("/api/tasks/"+id+"?wait=50ms")).State)
		mesh.RequireError(t, m.Get("/api/tasks/"+id+"/result"), 409, "not_finished", "running")
		polled := make(chan mesh.Answer, 1)
		go func() { polled <- m.Get("/api/tasks/" + id + "/result?wait=10m") }()
		plain.release(t, "hold poll")
		require.Equal(t, m.Predict(plain.name, errandBody("hold poll")).Body, (<-polled).Body)

		status := taskEnds(t, m, id, task.Succeeded, 1)
		require.IsNonDecreasing(t, []time.Time{status.SubmittedAt, status.StartedAt, status.FinishedAt})
		require.Equal(t, status.FinishedAt.Add(24*time.Hour), status.ExpiresAt)
		mesh.RequireError(t, m.Post("/api/tasks/"+id+"/cancel", ""), 409, "conflict", "succeeded")
		mesh.RequireError(t, m.Post("/api/tasks/"+id+"/retry", ""), 409, "conflict", "succeeded")
		require.Equal(t, status, taskStatus(t, m, id))
	})

	t.Run("an image comes back as an image", func(t *testing.T) {
		image := mesh.Read(t, "examples/digits/samples/7.png")
		id := mesh.Decode[task.Status](t, taskPost(m, plain.name, image)).ID
		answer := m.Get("/api/tasks/" + id + "/result?wait=10m&output=echo")
		require.Equal(t, "image/png", answer.Header.Get("Content-Type"))
		require.Equal(t, image, answer.Body)
	})

	t.Run("an unknown id is 404", func(t *testing.T) {
		token := strings.Repeat("a", 24)
		for _, id := range []string{"nonsense", plain.name + "-" + token, "nobody-" + token, "*-" + token} {
			for _, answer := range []mesh.Answer{
				m.Get("/api/tasks/" + id), m.Get("/api/tasks/" + id + "?wait=10m"), m.Get("/api/tasks/" + id + "/result"),
				m.Post("/api/tasks/"+id+"/cancel", ""), m.Post("/api/tasks/"+id+"/retry", ""),
			} {
				mesh.RequireError(t, answer, 404, "not_found", "there is no task")
			}
		}
	})

	t.Run("a bad submission is refused at the door", func(t *testing.T) {
		body := errandBody("a")
		mesh.RequireError(t, taskPost(m, "nobody", body), 404, "not_found", "nobody")
		mesh.RequireError(t, taskPost(m, plain.name, `{"txet": ["a"]}`), 400, "invalid_input", "txet")
		mesh.RequireError(t, taskPost(m, plain.name+"?delay=soon", body), 400, "invalid_input", "delay")
		mesh.RequireError(t, taskPost(m, plain.name, body, wire.HeaderKey, strings.Repeat("k", 257)), 400, "invalid_input", "257")
		mesh.RequireError(t, m.Get("/api/tasks?state=pending"), 400, "invalid_input", "queued")
		mesh.RequireError(t, m.Get("/api/tasks?cursor=1"), 400, "invalid_input", "cursor")
	})

	t.Run("delayed tasks wait without blocking others", func(t *testing.T) {
		distant, near := taskSubmit(t, m, plain.name+"?delay=1h", "distant"), taskSubmit(t, m, plain.name+"?delay=500ms", "near")
		taskRequireEcho(t, m, taskSubmit(t, m, plain.name, "behind"), "behind")
		status := taskEnds(t, m, near, task.Succeeded, 1)
		require.GreaterOrEqual(t, status.StartedAt.Sub(status.SubmittedAt), 500*time.Millisecond)
		status = taskStatus(t, m, distant)
		require.Equal(t, task.Queued, status.State)
		require.Equal(t, status.SubmittedAt.Add(time.Hour), status.DueAt)

		require.Equal(t, task.Cancelled, taskAct(t, m, distant, "cancel").State)
		mesh.RequireError(t, m.Get("/api/tasks/"+distant+"/result"), 409, "cancelled", "")
		require.Zero(t, plain.count(t, "distant"))
		taskAct(t, m, distant, "retry")
		taskRequireEcho(t, m, distant, "distant")
	})

	t.Run("concurrent submissions with one key make one task", func(t *testing.T) {
		answers := make([]mesh.Answer, 24)
		var all sync.WaitGroup
		for i := range answers {
			all.Go(func() { answers[i] = taskPost(m, plain.name, errandBody("once"), wire.HeaderKey, "shared") })
		}
		all.Wait()
		id := mesh.Decode[task.Status](t, answers[0]).ID
		for _, answer := range answers {
			require.Equal(t, id, mesh.Decode[task.Status](t, answer).ID)
		}
		require.Equal(t, "shared", taskEnds(t, m, id, task.Succeeded, 1).Key)
		taskAwaitEmptyQueue(t, jetStreamOf(t, m.For(t)), plain.name)
		require.Equal(t, 1, plain.count(t, "once"))
		mesh.RequireError(t, taskPost(m, plain.name, errandBody("twice"), wire.HeaderKey, "shared"), 409, "conflict", id)
		mesh.RequireError(t, taskPost(m, plain.name+"?param.a=1", errandBody("once"), wire.HeaderKey, "shared"), 409, "conflict", id)
	})

	shareMesh(t, m, "failures back off up to tasks.attempts, and bad input does not retry", func(t *testing.T, m *mesh.Mesh) {
		failing := taskSubmit(t, m, flaky.name, "fail often")
		taskRequireEcho(t, m, taskSubmit(t, m, flaky.name, "behind"), "behind")
		require.Equal(t, infer.InvalidInput, taskEnds(t, m, taskSubmit(t, m, flaky.name, "refuse"), task.Failed, 1).Code)
		status := taskEnds(t, m, failing, task.Failed, 3)
		require.GreaterOrEqual(t, status.FinishedAt.Sub(status.SubmittedAt), 500*time.Millisecond+time.Second)
		require.Equal(t, 3, flaky.count(t, "fail often"))
		require.Equal(t, 1, flaky.count(t, "refuse"))
		mesh.RequireError(t, m.Get("/api/tasks/"+failing+"/result"), 500, "model_failed", "the errand went wrong")

		flaky.release(t, "fail often")
		require.Equal(t, task.Queued, taskAct(t, m, failing, "retry").State)
		require.Empty(t, taskEnds(t, m, failing, task.Succeeded, 1).Error)
		taskRequireEcho(t, m, failing, "fail often")
	})

	shareMesh(t, m, "a task that hangs or ends Python stops at tasks.attempts", func(t *testing.T, m *mesh.Mesh) {
		hanging, exiting := taskSubmit(t, m, "hasty", "hold for ever"), taskSubmit(t, m, plain.name, "exit")
		require.Equal(t, infer.ModelHung, taskEnds(t, m, hanging, task.Failed, 2).Code)
		require.Equal(t, infer.ModelCrashed, taskEnds(t, m, exiting, task.Failed, 3).Code)
		require.Equal(t, 3, plain.count(t, "exit"))
	})

	shareMesh(t, m, "progress shows in the status", func(t *testing.T, m *mesh.Mesh) {
		id := taskSubmit(t, m, "reporting", "a")
		mesh.Until(t, "the progress shows", func() bool { return taskStatus(t, m, id).Progress == 0.25 })
		require.Equal(t, task.Cancelled, taskAct(t, m, id, "cancel").State)
	})

	shareMesh(t, m, "tasks are listed by state, and failed ones retried at once", func(t *testing.T, m *mesh.Mesh) {
		want := map[task.State][]string{}
		add := func(state task.State, model, text string) string {
			id := taskSubmit(t, m, model, text)
			want[state] = append(want[state], id)
			return id
		}
		for i := range 5 {
			taskEnds(t, m, add(task.Failed, listed.name, "fail listed"), task.Failed, 1)
			taskEnds(t, m, add(task.Succeeded, listed.name, fmt.Sprint(i)), task.Succeeded, 1)
		}
		add(task.Running, listed.name, "hold listed")
		listed.await(t, "hold listed", 1)
		for range 3 {
			taskAct(t, m, add(task.Cancelled, listed.name, "unwanted"), "cancel")
			add(task.Queued, listed.name, "waiting")
		}
		var all []string
		for state, ids := range want {
			require.Equal(t, ids, taskIDs(taskList(t, m, "model=listed&limit=2&state="+string(state))), state)
			all = append(all, ids...)
			newest := taskIDs(taskList(t, m, "model=listed&order=newest&limit=2&state="+string(state)))
			slices.Reverse(newest)
			require.Equal(t, ids, newest, state)
		}
		require.ElementsMatch(t, all, taskIDs(taskList(t, m, "model=listed&limit=2")))
		require.Subset(t, taskIDs(taskList(t, m, "limit=3")), all)
		newest := slices.DeleteFunc(taskIDs(taskList(t, m, "order=newest&limit=3")), func(id string) bool { return !slices.Contains(all, id) })
		require.ElementsMatch(t, all, newest)
		require.Equal(t, []string{want[task.Queued][2], want[task.Cancelled][2], want[task.Queued][1]}, newest[:3])
		mesh.RequireError(t, m.Get("/api/tasks?order=newest&cursor=true~1~listed"), 400, "invalid_input", "in this order")
		mesh.RequireError(t, m.Get("/api/tasks?order=latest"), 400, "invalid_input", `"newest"`)
		require.Len(t, mesh.Decode[task.Page](t, m.Get("/api/tasks?model=listed&limit=7")).Tasks, 7)

		listed.release(t, "fail listed")
		answer := m.Post("/api/tasks/retry?model=listed", "")
		require.Equal(t, http.StatusAccepted, answer.Status)
		require.JSONEq(t, `{"retried": 5}`, answer.Body)
		require.Empty(t, taskList(t, m, "model=listed&state=failed"))
		listed.release(t, "hold listed")
		for _, id := range want[task.Failed] {
			taskRequireEcho(t, m, id, "fail listed")
		}
		require.Zero(t, listed.count(t, "unwanted"))
	})
}

func TestTaskKeysSurviveARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := addErrand(t, dir, "errand")
	m := mesh.Up(t, dir)
	finished := taskSubmit(t, m, "errand", "finished", wire.HeaderKey, "a")
	before := taskEnds(t, m, finished, task.Succeeded, 1)
	queued := taskSubmit(t, m, "errand?delay=1h", "queued", wire.HeaderKey, "b")
	m.Restart()

	const spelledOut = `{"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["finished"]}]}`
	require.Equal(t, before, mesh.Decode[task.Status](t, taskPost(m, "errand", spelledOut, wire.HeaderKey, "a")))
	require.Equal(t, queued, taskSubmit(t, m, "errand", "queued", wire.HeaderKey, "b"))
	mesh.RequireError(t, taskPost(m, "errand", errandBody("other"), wire.HeaderKey, "a"), 409, "conflict", finished)
	mesh.RequireError(t, taskPost(m, "errand", errandBody("other"), wire.HeaderKey, "b"), 409, "conflict", queued)
	require.Equal(t, [][]string{{"finished"}}, e.runs(t))
}
