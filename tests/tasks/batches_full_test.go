//go:build full

package tasks

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestABatchOutlastsGatewaysThatFreezeAndDie(t *testing.T) {
	t.Parallel()
	const lines, prefix, step = 3000, "sleep 0.05", 150
	cluster := mesh.NewCluster(t)
	m := cluster.Mesh
	cluster.AwaitHealthy()
	m.Push(mesh.Path(batchModels, "shout"))
	first := m.Gateway()
	m.Replica("model", "shout")
	id := fixture.StartBatch(t, m, lines, prefix)
	answered := fixture.AwaitLines(t, m, id, step)
	goesOn := func() {
		t.Helper()
		answered = fixture.AwaitLines(t, m, id, max(answered, fixture.AwaitLines(t, m, id, answered))+step)
		require.Less(t, answered, lines, "the batch ended too soon for this test")
	}

	second := m.Gateway()
	first.Signal(syscall.SIGSTOP)
	goesOn()
	first.Signal(syscall.SIGCONT) // It wakes with results to store, and believes that the batch is its own.
	goesOn()
	m.Gateway()
	first.Kill()
	second.Kill()
	goesOn()
	for _, broker := range cluster.Brokers {
		broker.Kill()
	}
	cluster.StartBrokers()
	fixture.RequireAnsweredOnce(t, m, id, lines, prefix)
}

func TestABatchLeavesRoomAndItsResultsWaitForAGateway(t *testing.T) {
	t.Parallel()
	const lines, window = 500, 128 / 4
	m := mesh.New(t)
	m.Push(mesh.Path(batchModels, "shout"))
	gateway := m.Gateway()
	tasks := func(state client.State) []client.Task {
		return mesh.Decode[struct{ Tasks []client.Task }](t, m.Get("/api/tasks?limit=1000&state="+string(state))).Tasks
	}
	ids := []string{fixture.StartBatch(t, m, lines, "a"), fixture.StartBatch(t, m, lines, "b")}
	mesh.Until(t, "the window is full", func() bool { return len(tasks(client.Queued)) >= window })
	lineIDs := tasks(client.Queued)
	require.Contains(t, m.Get("/api/tasks/"+lineIDs[0].ID).Body, `"priority":"low"`)
	own := mesh.Decode[client.Task](t, m.Post("/api/models/shout/tasks", `{"prompt": "mine"}`))
	require.Len(t, tasks(client.Queued), window+1)

	gateway.Kill()
	replica := m.Replica("model", "shout")
	mesh.Until(t, "an ordinary result has come and expired", func() bool {
		_, code := m.Run("task", "status", own.ID)
		return code != 0
	})
	for _, line := range lineIDs {
		mesh.Until(t, "the line has its result", func() bool {
			output, code := m.Run("task", "status", line.ID, "--json")
			require.Zero(t, code, output)
			return strings.Contains(output, `"succeeded"`)
		})
	}
	replica.Stop()
	m.Gateway()
	mesh.Until(t, "those results are collected with no replica there", func() bool {
		return fixture.GetBatch(t, m, ids[0]).Counts.Completed+fixture.GetBatch(t, m, ids[1]).Counts.Completed == window
	})
	m.Replica("model", "shout")
	fixture.RequireAnsweredOnce(t, m, ids[0], lines, "a")
	fixture.RequireAnsweredOnce(t, m, ids[1], lines, "b")
}

func TestABatchWaitsForStorageAndTasksGoOn(t *testing.T) {
	t.Parallel()
	// Files may take 128 MiB of this broker. The input and each output have some 48 MiB.
	const lines = 1000
	prefix := "sleep 0.05 " + strings.Repeat("x", 50_000)
	m := taskMeshWith(t, "jetstream: {max_file_store: 512MiB}")
	m.Push(mesh.Path(batchModels, "shout"))
	m.Gateway()
	m.Replica("model", "shout")
	id := fixture.StartBatch(t, m, lines, prefix)
	fixture.RequireAnsweredOnce(t, m, id, lines, prefix)
	first := fixture.GetBatch(t, m, id)

	id = mesh.Decode[fixture.Batch](t, m.Post("/v1/batches", `{"endpoint": "/v1/completions", "input_file_id": "`+first.Input+`"}`)).ID
	mesh.Until(t, "the batch waits", func() bool { return strings.Contains(fixture.GetBatch(t, m, id).Waiting, "delete files") })
	refused := m.Post("/v1/files", "--b\r\nContent-Disposition: form-data; name=file\r\n\r\n{}\r\n--b--", "Content-Type", "multipart/form-data; boundary=b")
	require.Equal(t, http.StatusServiceUnavailable, refused.Status, refused.Body)
	own := mesh.Decode[client.Task](t, m.Post("/api/models/shout/tasks", `{"prompt": "mine"}`))
	require.Contains(t, m.Get("/api/tasks/"+own.ID+"/result?wait=1m").Body, "MINE")
	require.Less(t, fixture.GetBatch(t, m, id).Counts.Completed, lines)

	require.Equal(t, http.StatusOK, m.Do(http.MethodDelete, "/v1/files/"+first.Output, "").Status)
	fixture.RequireAnsweredOnce(t, m, id, lines, prefix)
	require.Empty(t, fixture.GetBatch(t, m, id).Waiting)
}
