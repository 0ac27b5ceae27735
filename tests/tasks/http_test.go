package tasks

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
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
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
	plain := fixture.AddErrand(t, dir, "plain.v", "tasks: {attempts: 3}")
	flaky := fixture.AddErrand(t, dir, "flaky", "tasks: {attempts: 3}")
	listed := fixture.AddErrand(t, dir, "listed", "tasks: {attempts: 1}")
	fixture.AddErrand(t, dir, "hasty", "tasks: {timeout: 200ms, attempts: 2}")
	fixture.AddErrand(t, dir, "reporting")
	mesh.Write(t, dir, map[string]string{"reporting/model.py": taskProgressModel})
	m := mesh.Up(t, dir)

	t.Run("a long poll ends with the result", func(t *testing.T) {
		answer := fixture.TaskPost(m, plain.Name, fixture.ErrandBody("hold poll"))
		id := mesh.Decode[task.Status](t, answer).ID
		require.Equal(t, "/api/tasks/"+id, answer.Header.Get("Location"))
		plain.Await(t, "hold poll", 1)
		require.Equal(t, task.Running, mesh.Decode[task.Status](t, m.Get("/api/tasks/"+id+"?wait=50ms")).State)
		mesh.RequireError(t, m.Get("/api/tasks/"+id+"/result"), 409, "not_finished", "running")
		polled := make(chan mesh.Answer, 1)
		go func() { polled <- m.Get("/api/tasks/" + id + "/result?wait=10m") }()
		plain.Release(t, "hold poll")
		require.Equal(t, m.Predict(plain.Name, fixture.ErrandBody("hold poll")).Body, (<-polled).Body)

		status := fixture.TaskEnds(t, m, id, task.Succeeded, 1)
		require.IsNonDecreasing(t, []time.Time{status.SubmittedAt, status.StartedAt, status.FinishedAt})
		require.Equal(t, status.FinishedAt.Add(24*time.Hour), status.ExpiresAt)
		mesh.RequireError(t, m.Post("/api/tasks/"+id+"/cancel", ""), 409, "conflict", "succeeded")
		mesh.RequireError(t, m.Post("/api/tasks/"+id+"/retry", ""), 409, "conflict", "succeeded")
		require.Equal(t, status, fixture.TaskStatus(t, m, id))
	})

	t.Run("an image comes back as an image", func(t *testing.T) {
		image := mesh.Read(t, "examples/digits/samples/7.png")
		id := mesh.Decode[task.Status](t, fixture.TaskPost(m, plain.Name, image)).ID
		answer := m.Get("/api/tasks/" + id + "/result?wait=10m&output=echo")
		require.Equal(t, "image/png", answer.Header.Get("Content-Type"))
		require.Equal(t, image, answer.Body)
	})

	t.Run("an unknown id is 404", func(t *testing.T) {
		token := strings.Repeat("a", 24)
		for _, id := range []string{"nonsense", plain.Name + "-" + token, "nobody-" + token, "*-" + token} {
			for _, answer := range []mesh.Answer{
				m.Get("/api/tasks/" + id), m.Get("/api/tasks/" + id + "?wait=10m"), m.Get("/api/tasks/" + id + "/result"),
				m.Post("/api/tasks/"+id+"/cancel", ""), m.Post("/api/tasks/"+id+"/retry", ""),
			} {
				mesh.RequireError(t, answer, 404, "not_found", "there is no task")
			}
		}
	})

	t.Run("a bad submission is refused before it is stored", func(t *testing.T) {
		body := fixture.ErrandBody("a")
		mesh.RequireError(t, fixture.TaskPost(m, "nobody", body), 404, "not_found", "nobody")
		mesh.RequireError(t, fixture.TaskPost(m, plain.Name, `{"txet": ["a"]}`), 400, "invalid_input", "txet")
		mesh.RequireError(t, fixture.TaskPost(m, plain.Name+"?delay=soon", body), 400, "invalid_input", "delay")
		mesh.RequireError(t, fixture.TaskPost(m, plain.Name, body, wire.HeaderKey, strings.Repeat("k", 257)), 400, "invalid_input", "257")
		mesh.RequireError(t, m.Get("/api/tasks?state=pending"), 400, "invalid_input", "queued")
		mesh.RequireError(t, m.Get("/api/tasks?cursor=1"), 400, "invalid_input", "cursor")
	})

	t.Run("delayed tasks wait without blocking others", func(t *testing.T) {
		distant, near := fixture.TaskSubmit(t, m, plain.Name+"?delay=1h", "distant"), fixture.TaskSubmit(t, m, plain.Name+"?delay=500ms", "near")
		fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, plain.Name, "behind"), "behind")
		status := fixture.TaskEnds(t, m, near, task.Succeeded, 1)
		require.GreaterOrEqual(t, status.StartedAt.Sub(status.SubmittedAt), 500*time.Millisecond)
		status = fixture.TaskStatus(t, m, distant)
		require.Equal(t, task.Queued, status.State)
		require.Equal(t, status.SubmittedAt.Add(time.Hour), status.DueAt)

		require.Equal(t, task.Cancelled, fixture.TaskAct(t, m, distant, "cancel").State)
		mesh.RequireError(t, m.Get("/api/tasks/"+distant+"/result"), 409, "cancelled", "")
		require.Zero(t, plain.Count(t, "distant"))
		fixture.TaskAct(t, m, distant, "retry")
		fixture.TaskRequireEcho(t, m, distant, "distant")
	})

	t.Run("concurrent submissions with one key make one task", func(t *testing.T) {
		answers := make([]mesh.Answer, 24)
		var all sync.WaitGroup
		for i := range answers {
			all.Go(func() {
				answers[i] = fixture.TaskPost(m, plain.Name, fixture.ErrandBody("once"), wire.HeaderKey, "shared")
			})
		}
		all.Wait()
		id := mesh.Decode[task.Status](t, answers[0]).ID
		for _, answer := range answers {
			require.Equal(t, id, mesh.Decode[task.Status](t, answer).ID)
		}
		require.Equal(t, "shared", fixture.TaskEnds(t, m, id, task.Succeeded, 1).Key)
		fixture.TaskAwaitEmptyQueue(t, fixture.JetStreamOf(t, m.For(t)), plain.Name)
		require.Equal(t, 1, plain.Count(t, "once"))
		mesh.RequireError(t, fixture.TaskPost(m, plain.Name, fixture.ErrandBody("twice"), wire.HeaderKey, "shared"), 409, "conflict", id)
		mesh.RequireError(t, fixture.TaskPost(m, plain.Name+"?param.a=1", fixture.ErrandBody("once"), wire.HeaderKey, "shared"), 409, "conflict", id)
	})

	fixture.ShareMesh(t, m, "failures back off up to tasks.attempts, and bad input does not retry", func(t *testing.T, m *mesh.Mesh) {
		failing := fixture.TaskSubmit(t, m, flaky.Name, "fail often")
		fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, flaky.Name, "behind"), "behind")
		require.Equal(t, infer.InvalidInput, fixture.TaskEnds(t, m, fixture.TaskSubmit(t, m, flaky.Name, "refuse"), task.Failed, 1).Code)
		status := fixture.TaskEnds(t, m, failing, task.Failed, 3)
		require.GreaterOrEqual(t, status.FinishedAt.Sub(status.SubmittedAt), 500*time.Millisecond+time.Second)
		require.Equal(t, 3, flaky.Count(t, "fail often"))
		require.Equal(t, 1, flaky.Count(t, "refuse"))
		mesh.RequireError(t, m.Get("/api/tasks/"+failing+"/result"), 500, "model_failed", "the errand went wrong")

		flaky.Release(t, "fail often")
		require.Equal(t, task.Queued, fixture.TaskAct(t, m, failing, "retry").State)
		require.Empty(t, fixture.TaskEnds(t, m, failing, task.Succeeded, 1).Error)
		fixture.TaskRequireEcho(t, m, failing, "fail often")
	})

	fixture.ShareMesh(t, m, "a task that hangs or ends Python stops at tasks.attempts", func(t *testing.T, m *mesh.Mesh) {
		hanging, exiting := fixture.TaskSubmit(t, m, "hasty", "hold for ever"), fixture.TaskSubmit(t, m, plain.Name, "exit")
		require.Equal(t, infer.ModelHung, fixture.TaskEnds(t, m, hanging, task.Failed, 2).Code)
		require.Equal(t, infer.ModelCrashed, fixture.TaskEnds(t, m, exiting, task.Failed, 3).Code)
		require.Equal(t, 3, plain.Count(t, "exit"))
	})

	fixture.ShareMesh(t, m, "progress shows in the status", func(t *testing.T, m *mesh.Mesh) {
		id := fixture.TaskSubmit(t, m, "reporting", "a")
		mesh.Until(t, "the progress shows", func() bool { return fixture.TaskStatus(t, m, id).Progress == 0.25 })
		require.Equal(t, task.Cancelled, fixture.TaskAct(t, m, id, "cancel").State)
	})

	fixture.ShareMesh(t, m, "tasks are listed by state, and failed ones retried at once", func(t *testing.T, m *mesh.Mesh) {
		want := map[task.State][]string{}
		add := func(state task.State, model, text string) string {
			id := fixture.TaskSubmit(t, m, model, text)
			want[state] = append(want[state], id)
			return id
		}
		for i := range 5 {
			fixture.TaskEnds(t, m, add(task.Failed, listed.Name, "fail listed"), task.Failed, 1)
			fixture.TaskEnds(t, m, add(task.Succeeded, listed.Name, fmt.Sprint(i)), task.Succeeded, 1)
		}
		add(task.Running, listed.Name, "hold listed")
		listed.Await(t, "hold listed", 1)
		for range 3 {
			fixture.TaskAct(t, m, add(task.Cancelled, listed.Name, "unwanted"), "cancel")
			add(task.Queued, listed.Name, "waiting")
		}
		var all []string
		for state, ids := range want {
			require.Equal(t, ids, taskIDs(fixture.TaskList(t, m, "model=listed&limit=2&state="+string(state))), state)
			all = append(all, ids...)
			newest := taskIDs(fixture.TaskList(t, m, "model=listed&order=newest&limit=2&state="+string(state)))
			slices.Reverse(newest)
			require.Equal(t, ids, newest, state)
		}
		require.ElementsMatch(t, all, taskIDs(fixture.TaskList(t, m, "model=listed&limit=2")))
		require.Subset(t, taskIDs(fixture.TaskList(t, m, "limit=3")), all)
		newest := slices.DeleteFunc(taskIDs(fixture.TaskList(t, m, "order=newest&limit=3")), func(id string) bool { return !slices.Contains(all, id) })
		require.ElementsMatch(t, all, newest)
		require.Equal(t, []string{want[task.Queued][2], want[task.Cancelled][2], want[task.Queued][1]}, newest[:3])
		mesh.RequireError(t, m.Get("/api/tasks?order=newest&cursor=true~1~listed"), 400, "invalid_input", "in this order")
		mesh.RequireError(t, m.Get("/api/tasks?order=latest"), 400, "invalid_input", `"newest"`)
		require.Len(t, mesh.Decode[task.Page](t, m.Get("/api/tasks?model=listed&limit=7")).Tasks, 7)

		listed.Release(t, "fail listed")
		answer := m.Post("/api/tasks/retry?model=listed", "")
		require.Equal(t, http.StatusAccepted, answer.Status)
		require.JSONEq(t, `{"retried": 5}`, answer.Body)
		require.Empty(t, fixture.TaskList(t, m, "model=listed&state=failed"))
		listed.Release(t, "hold listed")
		for _, id := range want[task.Failed] {
			fixture.TaskRequireEcho(t, m, id, "fail listed")
		}
		require.Zero(t, listed.Count(t, "unwanted"))
	})
}

func TestTaskKeysSurviveARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := fixture.AddErrand(t, dir, "errand")
	m := mesh.Up(t, dir)
	finished := fixture.TaskSubmit(t, m, "errand", "finished", wire.HeaderKey, "a")
	before := fixture.TaskEnds(t, m, finished, task.Succeeded, 1)
	queued := fixture.TaskSubmit(t, m, "errand?delay=1h", "queued", wire.HeaderKey, "b")
	m.Restart()

	const spelledOut = `{"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["finished"]}]}`
	require.Equal(t, before, mesh.Decode[task.Status](t, fixture.TaskPost(m, "errand", spelledOut, wire.HeaderKey, "a")))
	require.Equal(t, queued, fixture.TaskSubmit(t, m, "errand", "queued", wire.HeaderKey, "b"))
	mesh.RequireError(t, fixture.TaskPost(m, "errand", fixture.ErrandBody("other"), wire.HeaderKey, "a"), 409, "conflict", finished)
	mesh.RequireError(t, fixture.TaskPost(m, "errand", fixture.ErrandBody("other"), wire.HeaderKey, "b"), 409, "conflict", queued)
	require.Equal(t, [][]string{{"finished"}}, e.Runs(t))
}
