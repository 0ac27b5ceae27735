package tasks

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func taskMeshWith(t *testing.T, brokerConfig string) *mesh.Mesh {
	return mesh.New(t, "--config", filepath.Join(mesh.Folder(t, map[string]string{"nats.conf": brokerConfig}), "nats.conf"))
}

// taskNoise is a raw body that starts with a word.
func taskNoise(word string, size int) string {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(word))).Read(noise)
	return fmt.Sprintf("%-40s%s", word, noise)
}

func TestLargeTasksLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddErrand(t, dir, "kept")
	fixture.AddErrand(t, dir, "brief", "tasks: {keep: 2s}")
	m := taskMeshWith(t, "max_payload: 1MiB") // As a stock nats-server has.
	m.Push(dir)
	gateway := m.Gateway()
	js, bucket := fixture.JetStreamOf(t, m), "OBJ_"+wire.TaskPayloadsBucket().Bucket
	submit := func(model, body string, headers ...string) string {
		return mesh.Decode[task.Status](t, fixture.TaskPost(m, model, body, append(headers, "Content-Type", "application/octet-stream")...)).ID
	}

	keyed := taskNoise("keyed", 2<<20)
	ids := []string{submit("brief", keyed, wire.HeaderKey, "a"), submit("brief", taskNoise("refuse", 2<<20)), submit("brief", "small")}
	require.Equal(t, ids[0], submit("brief", keyed, wire.HeaderKey, "a"))
	// This one expires before the broker is killed, which then brings back the record that its final one had replaced.
	cancelled := fixture.TaskAct(t, m, submit("brief", taskNoise("cancelled", 2<<20)), "cancel").ID
	mesh.Until(t, "the cancelled task has expired", func() bool { return m.Get("/api/tasks/"+cancelled).Status == http.StatusNotFound })
	replica := m.Start("model", "brief", "kept")
	fixture.TaskAwaitEmptyQueue(t, js, "brief")

	// Whoever is there when the time comes removes them.
	replica.Kill()
	m.Restart()
	gateway.Await("reconnected")
	js = fixture.JetStreamOf(t, m)
	fixture.AwaitStored(t, js, wire.RecordsName("brief"), 0)
	fixture.AwaitStored(t, js, bucket, 0)
	for _, id := range ids {
		mesh.RequireError(t, m.Get("/api/tasks/"+id), 404, "not_found", "tasks.keep")
	}
	require.Empty(t, fixture.TaskList(t, m, "model=brief"))
	submit("brief", "the key is free again", wire.HeaderKey, "a")

	large := taskNoise("large", 20<<20)
	id := submit("kept", large)
	fixture.TaskAct(t, m, id, "cancel")
	fixture.TaskAct(t, m, id, "retry")
	m.Replica("model", "kept")
	fixture.TaskRequireEcho(t, m, id, large)
	for size := wire.MaxMessageSize - 64<<10; size <= wire.MaxMessageSize; size += 8 << 10 {
		borderline := taskNoise("borderline", size)
		fixture.TaskRequireEcho(t, m, submit("kept", borderline), borderline)
	}
}

func TestFullStorageHarmsNoAcceptedTask(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddErrand(t, dir, "errand", "batch: {max_rows: 8}", "tasks: {keep: 2s, max_enqueued_bytes: 1MiB}")
	m := taskMeshWith(t, "jetstream: {max_file_store: 40MiB}")
	m.Push(dir)
	m.Gateway()

	// This result exceeds what is left, so it has to wait until others have expired.
	waiting := map[string]bool{fixture.TaskSubmit(t, m, "errand", fmt.Sprint("grow ", 12<<20)): true}
	for _, size := range []int{3 << 20, 200 << 10} {
		for limit := mesh.Limit(t, "the storage is full"); ; limit() {
			answer := fixture.TaskPost(m, "errand", strings.Repeat("x", size))
			if answer.Status != http.StatusAccepted {
				mesh.RequireError(t, answer, 503, "queue_full", "")
				require.Regexp(t, "storage is full|no room", answer.Body)
				break
			}
			waiting[mesh.Decode[task.Status](t, answer).ID] = true
		}
	}
	require.Greater(t, len(waiting), 5)

	m.Restart()
	m.Replica("model", "errand")
	js := fixture.JetStreamOf(t, m)
	fixture.TaskAnnouncements(t, js, "errand", func(status task.Status) bool {
		require.Equal(t, task.Succeeded, status.State, "%+v", status)
		require.Equal(t, 1, status.Attempts, "%+v", status)
		delete(waiting, status.ID)
		return len(waiting) == 0
	})
	fixture.AwaitStored(t, js, wire.RecordsName("errand"), 0)
	fixture.AwaitStored(t, js, "OBJ_"+wire.TaskPayloadsBucket().Bucket, 0)
	fixture.TaskSubmit(t, m, "errand", strings.Repeat("x", 3<<20))
}
