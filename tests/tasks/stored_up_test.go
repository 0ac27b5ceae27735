package tasks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// storedUpFolder is what `up` pushed to the fixtures after v1. They hold its digests, so it may not change.
func storedUpFolder() map[string]string {
	return map[string]string{
		"kept/model.yaml":   "op: classify\nwith: {labels: [folder, other]}\n",
		"gone/model.yaml":   "op: classify\nwith: {labels: labels.txt}\n",
		"gone/labels.txt":   "folder\nother\n",
		"edited/model.yaml": "op: classify\nwith: {labels: [folder, other]}\n",
	}
}

// storedWriteUp leaves the notes of `up`, and then a later push and a removal.
func storedWriteUp(t *testing.T, m *mesh.Mesh) {
	fixture.StartUpOn(m, mesh.Folder(t, storedUpFolder())).Stop()
	m.Push(mesh.Folder(t, map[string]string{"kept/model.yaml": storedKeep + fixture.Namer("pushed")}))
	output, exitCode := m.Run("remove", "gone")
	require.Zero(t, exitCode, output)
}

// storedCheckUp starts `up` on a fixture. The model "label" came from a push in all of them, so it has no note.
func storedCheckUp(t *testing.T, m *mesh.Mesh, hasNotes bool) {
	files, want := map[string]string{}, "Models +label\nKept +label "
	if hasNotes {
		files, want = storedUpFolder(), "Models +edited, kept, label\nKept +kept, label .*\nRemoved +gone "
		files["edited/model.yaml"] = fixture.Namer("edit")
	}
	files["label/model.yaml"] = "op: classify\nwith: {labels: [w, x, y, z]}\n"
	require.Regexp(t, want, fixture.StartUpOn(m, mesh.Folder(t, files)).Stdout())
	require.Equal(t, []string{"a"}, mesh.Output[[]string](t, m.Predict("label", `{"scores": [[1, 0, 0, 0]]}`), "label"))
	if hasNotes {
		fixture.RequireLabel(t, m, "kept", "pushed")
		fixture.RequireLabel(t, m, "edited", "edit")
	}
}

// storedCheckReceipts must come before any result is fetched. Fixture v1 has no receipts, nor these tasks.
func storedCheckReceipts(t *testing.T, m *mesh.Mesh, statuses map[string]client.Task) {
	if uncollected, ok := statuses["uncollected"]; ok {
		require.Regexp(t, "has 1 uncollected results.*"+uncollected.ID, fixture.PuppetRefusal(t, m, "remove", "kept"))
	}
}
