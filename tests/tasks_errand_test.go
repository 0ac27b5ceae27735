package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// errand is a copy of testdata/errand: a Python model that echoes text, notes its runs, and does as it is told.
type errand struct{ name, notes string }

// addErrand writes an errand below dir. keys are further lines of its model.yaml.
func addErrand(t *testing.T, dir, name string, keys ...string) errand {
	e := errand{name: name, notes: t.TempDir()}
	mesh.Write(t, filepath.Join(dir, name), map[string]string{
		"model.py": mesh.Read(t, "tests/testdata/errand/model.py"),
		"model.yaml": fmt.Sprintf(`
inputs:  [{name: text, datatype: BYTES, shape: [-1]}]
outputs: [{name: echo, datatype: BYTES, shape: [-1], content_type: image/png}, {name: replica, datatype: INT64, shape: [-1]}]
parameters: {notes: %q}
%s`, e.notes, strings.Join(keys, "\n")),
	})
	return e
}

// addErrandChain writes an ensemble that passes its text through two errands.
func addErrandChain(t *testing.T, dir, name string, first, second errand, keys ...string) {
	mesh.Write(t, dir, map[string]string{name + "/model.yaml": fmt.Sprintf(`
inputs: [{name: text, datatype: BYTES, shape: [-1]}]
steps:
  first:  {model: %s, inputs: {text: text}}
  second: {model: %s, inputs: {text: first.echo}}
outputs: [{name: echo, from: second.echo}]
%s`, first.name, second.name, strings.Join(keys, "\n"))})
}

// runs has the rows of each run that has begun.
func (e errand) runs(t *testing.T) [][]string {
	text, _ := os.ReadFile(filepath.Join(e.notes, "runs")) // The first run creates it.
	var runs [][]string
	for line := range strings.Lines(string(text)) {
		if strings.HasSuffix(line, "\n") {
			runs = append(runs, nil)
			require.NoError(t, json.Unmarshal([]byte(line), &runs[len(runs)-1]))
		}
	}
	return runs
}

// count is how many runs have begun that had the row.
func (e errand) count(t *testing.T, row string) int {
	return len(slices.DeleteFunc(e.runs(t), func(rows []string) bool { return !slices.Contains(rows, row) }))
}

func (e errand) await(t *testing.T, row string, runs int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("%s has begun %q %d times", e.name, row, runs), func() bool { return e.count(t, row) >= runs })
}

// release lets a row that holds go on, and one that fails succeed.
func (e errand) release(t *testing.T, row string) { mesh.Write(t, e.notes, map[string]string{row: ""}) }

func errandBody(rows ...string) string {
	body, _ := json.Marshal(map[string][]string{"text": rows}) // Strings always encode.
	return string(body)
}

// taskPost submits a body. model may end in a query.
func taskPost(m *mesh.Mesh, model, body string, headers ...string) mesh.Answer {
	name, query, _ := strings.Cut(model, "?")
	return m.Post("/api/models/"+name+"/tasks?"+query, body, headers...)
}

// taskSubmit requires that a task with one row of text is accepted, and returns its id.
func taskSubmit(t *testing.T, m *mesh.Mesh, model, text string, headers ...string) string {
	t.Helper()
	answer := taskPost(m, model, errandBody(text), headers...)
	require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
	return mesh.Decode[task.Status](t, answer).ID
}

func taskStatus(t *testing.T, m *mesh.Mesh, id string) task.Status {
	t.Helper()
	return mesh.Decode[task.Status](t, m.Get("/api/tasks/"+id))
}

// taskAct requires a cancel or a retry to succeed.
func taskAct(t *testing.T, m *mesh.Mesh, id, verb string) task.Status {
	t.Helper()
	return mesh.Decode[task.Status](t, m.Post("/api/tasks/"+id+"/"+verb, ""))
}

// taskFinal waits for a task's end, also while the gateway is on its way back to the broker.
func taskFinal(t *testing.T, m *mesh.Mesh, id string) (status task.Status) {
	t.Helper()
	mesh.Until(t, "task "+id+" has finished", func() bool {
		answer := m.Get("/api/tasks/" + id + "?wait=10s")
		if answer.Status == http.StatusServiceUnavailable {
			return false
		}
		status = mesh.Decode[task.Status](t, answer)
		return status.State.Final()
	})
	return status
}

// taskEnds requires that a task ends in a state, after a number of attempts.
func taskEnds(t *testing.T, m *mesh.Mesh, id string, state task.State, attempts int) task.Status {
	t.Helper()
	status := taskFinal(t, m, id)
	require.Equal(t, state, status.State, "%+v", status)
	require.Equal(t, attempts, status.Attempts, "%+v", status)
	return status
}

// taskRequireEcho requires a task's result, which may be too large to print.
func taskRequireEcho(t *testing.T, m *mesh.Mesh, id, want string) {
	t.Helper()
	status := taskFinal(t, m, id)
	require.Equal(t, task.Succeeded, status.State, "%+v", status)
	var answer mesh.Answer
	mesh.Until(t, "the gateway's second connection, for large results, is back too", func() bool {
		answer = m.Get("/api/tasks/" + id + "/result?output=echo")
		return answer.Status != http.StatusServiceUnavailable
	})
	require.True(t, answer.Body == want, "task %s gave %d and %d bytes: %.200q", id, answer.Status, len(answer.Body), answer.Body)
}

// taskList follows a listing through all of its pages.
func taskList(t *testing.T, m *mesh.Mesh, query string) (tasks []task.Status) {
	t.Helper()
	for cursor := ""; ; {
		page := mesh.Decode[task.Page](t, m.Get("/api/tasks?"+query+"&cursor="+cursor))
		if tasks, cursor = append(tasks, page.Tasks...), page.Next; cursor == "" {
			return tasks
		}
	}
}

// taskAnnouncements catches up on a model's announcements, until enough is true of one.
func taskAnnouncements(t *testing.T, js jetstream.JetStream, model string, enough func(task.Status) bool) {
	t.Helper()
	stream, err := js.Stream(t.Context(), wire.DoneStream)
	require.NoError(t, err)
	next := uint64(1)
	mesh.Until(t, "the tasks of "+model+" are announced", func() bool {
		for {
			msg, err := stream.GetMsg(t.Context(), next, jetstream.WithGetMsgSubject(wire.DonePrefix+model))
			if err != nil {
				return false
			}
			var status task.Status
			require.NoError(t, json.Unmarshal(msg.Data, &status))
			if next = msg.Sequence + 1; enough(status) {
				return true
			}
		}
	})
}

func taskAwaitEmptyQueue(t *testing.T, js jetstream.JetStream, model string) {
	t.Helper()
	awaitStored(t, js, wire.StreamName(infer.Tasks, model), 0)
}
