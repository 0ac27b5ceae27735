package models

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// finishTask submits a task, and waits for its success without fetching the result.
func finishTask(t *testing.T, m *mesh.Mesh, model, body string, headers ...string) string {
	t.Helper()
	answer := fixture.TaskPost(m, model, body, headers...)
	require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
	id := mesh.Decode[task.Status](t, answer).ID
	require.Equal(t, task.Succeeded, fixture.TaskFinal(t, m, id).State)
	return id
}

func TestRemoveKeepsUncollectedResults(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{"step/model.yaml": fixture.Namer("a"), "flow/model.yaml": namerFlow})
	m := mesh.Up(t, dir)
	js := fixture.JetStreamOf(t, m)
	succeed := func(args ...string) {
		t.Helper()
		output, exitCode := m.Run(args...)
		require.Zero(t, exitCode, output)
	}
	refused := func(count int, oldest string) {
		t.Helper()
		fixture.TaskAwaitEmptyQueue(t, js, "flow")
		require.Regexp(t, fmt.Sprintf("has %d uncollected results.*%s.*--force", count, oldest), fixture.PuppetRefusal(t, m, "remove", "flow"))
	}
	ids := []string{finishTask(t, m, "flow", fixture.NamerBody, "Idempotency-Key", "again")}
	for range 39 {
		ids = append(ids, finishTask(t, m, "flow", fixture.NamerBody))
	}

	// Neither of these hands the result over.
	require.Equal(t, 400, m.Get("/api/tasks/"+ids[0]+"/result?output=missing").Status)
	succeed("task", "wait", ids[0])
	refused(40, ids[0])

	succeed("task", "result", ids[0])
	fixture.TaskRequest(t, m.Connect(), "jetinfer.result."+ids[1], "", nil)
	require.Equal(t, "a", m.Get("/api/tasks/"+ids[2]+"/result?output=label").Body)
	require.Equal(t, 200, m.Get("/api/tasks/"+ids[3]+"/result?binary=true").Status)
	for _, id := range ids[4:39] {
		require.Equal(t, 200, m.Get("/api/tasks/"+id+"/result").Status)
	}
	m.Broker.Stop()
	m.Restart()
	refused(1, ids[39])
	require.Equal(t, 200, m.Get("/api/tasks/"+ids[39]+"/result").Status)
	succeed("remove", "flow")

	// The key gives the same id as before, but this result is another.
	m.Push(dir)
	require.Equal(t, ids[0], finishTask(t, m, "flow", fixture.NamerBody, "Idempotency-Key", "again"))
	refused(1, ids[0])
	queued := mesh.Decode[task.Status](t, m.Post("/api/models/flow/tasks?delay=1h", fixture.NamerBody))
	require.Contains(t, fixture.PuppetRefusal(t, m, "remove", "flow", "--force"), "1 unfinished")
	require.Equal(t, task.Cancelled, fixture.TaskAct(t, m, queued.ID, "cancel").State)
	fixture.TaskAwaitEmptyQueue(t, js, "flow")
	succeed("remove", "flow", "--force")
	mesh.RequireError(t, m.Get("/api/tasks/"+ids[0]), 404, "not_found", "")

	// Nobody expects the results of an ensemble's steps.
	fixture.TaskAwaitEmptyQueue(t, js, "step")
	succeed("remove", "step")
}

func TestResultsOutliveTheirVersion(t *testing.T) {
	t.Parallel()
	config := func(imageType, textType, keys string) string {
		return fmt.Sprintf(`
inputs: [{name: x, datatype: FP32, shape: [1]}]
outputs: [{name: image, datatype: BYTES, shape: [1]%s}, {name: text, datatype: BYTES, shape: [1]%s}]
%s`, imageType, textType, keys)
	}
	const png = ", content_type: image/png"
	dir := mesh.Folder(t, map[string]string{
		"m/model.py":     "class Model:\n    def predict(self, inputs):\n        return {'image': [b'pixels'], 'text': ['words']}\n",
		"m/1/model.yaml": config(png, "", ""),
	})
	m := mesh.Up(t, dir)
	id := finishTask(t, m, "m", `{"x": [0]}`)
	expires := fixture.TaskStatus(t, m, id).ExpiresAt
	fixture.TaskAwaitEmptyQueue(t, fixture.JetStreamOf(t, m), "m")

	require.NoError(t, os.RemoveAll(filepath.Join(dir, "m/1")))
	mesh.Write(t, dir, map[string]string{"m/2/model.yaml": config("", png, "tasks: {keep: 1s}")})
	m.Push(dir)
	mesh.Until(t, "the gateway knows that version 1 is gone", func() bool { return m.Get("/v2/models/m/versions/1").Status == 404 })
	later := finishTask(t, m, "m", `{"x": [0]}`)
	mesh.Until(t, "a task under the shorter tasks.keep has expired", func() bool { return m.Get("/api/tasks/"+later).Status == 404 })

	require.Equal(t, expires, fixture.TaskStatus(t, m, id).ExpiresAt)
	require.JSONEq(t, `{"model": "m", "version": 1, "outputs": {"image": [{"b64": "cGl4ZWxz"}], "text": ["words"]}}`, m.Get("/api/tasks/"+id+"/result").Body)
	require.Equal(t, "image/png", m.Get("/api/tasks/"+id+"/result?output=image").Header.Get("Content-Type"))
}
