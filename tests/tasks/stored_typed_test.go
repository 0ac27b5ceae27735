package tasks

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const storedTypedModel = `
class Model:
    def predict(self, text: str, limit: int | None = 2) -> list[int]:
        return [len(word) for word in text.split()][:limit]
`

// storedTypedTask is a task of the typed model, which the fixtures from v3 on hold under its key. None may change.
type storedTypedTask struct {
	key, body, outputs string
	queued             bool
}

// storedTypedTasks has one call, whose answer is a plain value, and rows that differ in their keys, nulls and lengths, which are stored boxed.
func storedTypedTasks() []storedTypedTask {
	const rows = `[{"text": "a bb ccc"}, {"text": "a bb ccc", "limit": null}, {"text": "dddd", "limit": 1}]`
	return []storedTypedTask{
		{key: "typed one", body: `{"text": "a bb ccc"}`, outputs: `{"output": [1, 2]}`},
		{key: "typed rows", body: rows, outputs: `{"output": [[1, 2], [1, 2, 3], [4]]}`},
		{key: "typed one queued", body: `{"text": "ee f"}`, outputs: `{"output": [2, 1]}`, queued: true},
		{key: "typed rows queued", body: rows, outputs: `{"output": [[1, 2], [1, 2, 3], [4]]}`, queued: true},
	}
}

func (s storedTypedTask) submit(t *testing.T, m *mesh.Mesh) string {
	t.Helper()
	return mesh.Decode[client.Task](t, fixture.TaskPost(m, "lengths", s.body, "Idempotency-Key", s.key)).ID
}

// storedWriteTyped must run while no other model replica does.
func storedWriteTyped(t *testing.T, m *mesh.Mesh) {
	m.Push(mesh.Folder(t, map[string]string{"lengths/model.yaml": storedKeep, "lengths/model.py": storedTypedModel}))
	replica := m.Replica("model", "lengths")
	for _, task := range storedTypedTasks() {
		if !task.queued {
			fixture.ClientFinish(t, &client.Client{URL: m.HTTP}, task.submit(t, m), client.Succeeded)
		}
	}
	replica.Stop()
	for _, task := range storedTypedTasks() {
		task.submit(t, m)
	}
}

// storedCheckTyped needs a model replica.
func storedCheckTyped(t *testing.T, m *mesh.Mesh, listed map[string]client.Task) {
	for _, task := range storedTypedTasks() {
		id := listed[task.key].ID
		require.Equal(t, id, task.submit(t, m), "the key %q gives its task", task.key)
		fixture.ClientFinish(t, &client.Client{URL: m.HTTP}, id, client.Succeeded)
		for _, answer := range []mesh.Answer{m.Get("/api/tasks/" + id + "/result"), m.Predict("lengths", task.body)} {
			require.JSONEq(t, task.outputs, string(mesh.Decode[struct{ Outputs json.RawMessage }](t, answer).Outputs), task.key)
		}
	}
}
