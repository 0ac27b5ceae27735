package tasks

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// smallIntake lets several models fit on a broker with little storage.
const smallIntake = "tasks: {max_enqueued_bytes: 1MiB}"

// submitUntilFull returns the ids of the tasks that were accepted.
func submitUntilFull(t *testing.T, m *mesh.Mesh, model, text string) (ids []string) {
	t.Helper()
	for {
		answer := fixture.TaskPost(m, model, fixture.ErrandBody(text))
		if answer.Status != http.StatusAccepted {
			mesh.RequireError(t, answer, 503, "queue_full", "storage is full")
			return ids
		}
		ids = append(ids, mesh.Decode[task.Status](t, answer).ID)
	}
}

func TestEnsembleTasksFinishAtTheStorageLimit(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"in messages": 400 << 10, "in the bucket": 1500 << 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			fixture.AddErrandChain(t, dir, "chain", fixture.AddErrand(t, dir, "first", smallIntake), fixture.AddErrand(t, dir, "second", smallIntake), smallIntake)
			m := taskMeshWith(t, "jetstream: {max_file_store: 48MiB}")
			m.Push(dir)
			m.Gateway()
			text := strings.Repeat("x", size)
			ids := submitUntilFull(t, m, "chain", text)
			require.Greater(t, len(ids)*size, 20<<20)

			m.Start("model", "first", "second")
			m.Start("ensemble", "chain")
			for _, id := range ids {
				fixture.TaskRequireEcho(t, m, id, text)
			}
		})
	}
}

// Together the results of the first step are twice the limit, and no signature says so.
func TestStepsThatGrowDoNotFillTheStorage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddErrand(t, dir, "first", smallIntake)
	fixture.AddErrand(t, dir, "second", smallIntake)
	mesh.Write(t, dir, map[string]string{"chain/model.yaml": `
inputs: [{name: text, datatype: BYTES, shape: [-1]}]
steps:
  first:  {model: first, inputs: {text: text}}
  second: {model: second, inputs: {text: first.echo}}
outputs: [{name: replica, from: second.replica}]
` + smallIntake})
	m := taskMeshWith(t, "jetstream: {max_file_store: 32MiB}")
	m.Push(dir)
	m.Gateway()
	var ids []string
	for range 80 {
		ids = append(ids, fixture.TaskSubmit(t, m, "chain", fmt.Sprint("grow ", 800<<10)))
	}
	m.Start("model", "first", "second")
	m.Start("ensemble", "chain")
	for _, id := range ids {
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
	}
}

func TestOneModelsResultsLeaveRoomForOthersAndForPushes(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"in records": 500 << 10, "in the bucket": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			fixture.AddErrand(t, dir, "greedy", smallIntake)
			fixture.AddErrand(t, dir, "modest", smallIntake)
			m := taskMeshWith(t, "jetstream: {max_file_store: 48MiB}")
			m.Push(dir)
			m.Gateway()
			// Nothing tells yet that these results will not all fit.
			for range 60 << 20 / size {
				fixture.TaskSubmit(t, m, "greedy", fmt.Sprint("grow ", size))
			}
			m.Start("model", "greedy", "modest").Await("a result waits for room")
			mesh.Until(t, "the greedy model is refused", func() bool { return fixture.TaskPost(m, "greedy", fixture.ErrandBody("more")).Status == 503 })
			mesh.RequireError(t, fixture.TaskPost(m, "greedy", fixture.ErrandBody("more")), 503, "queue_full", `storage is full for model "greedy"`)

			fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, "modest", fmt.Sprint("grow ", 100<<10)), strings.Repeat("g", 100<<10))
			mesh.Write(t, dir, map[string]string{"modest/weights": taskNoise("weights", 2<<20)})
			m.Push(dir)
		})
	}
}

func TestAFullDiskIsNamedAndHealsByItself(t *testing.T) {
	t.Parallel()
	const diskSize = 96 << 20
	folder := func(t *testing.T) (string, fixture.Errand) {
		dir := t.TempDir()
		return dir, fixture.AddErrand(t, dir, "errand", smallIntake)
	}
	// The result of a task that is running makes the broker write to the full disk.
	exercise := func(t *testing.T, m *mesh.Mesh, disk *mesh.Disk, dir string, e fixture.Errand, probes ...*mesh.Mesh) {
		before := fixture.TaskSubmit(t, m, "errand", "before")
		fixture.TaskRequireEcho(t, m, before, "before")
		for round := 1; round <= 2; round++ {
			text := fmt.Sprint("hold ", round)
			during := mesh.Decode[task.Status](t, fixture.TaskPost(m, "errand", fixture.ErrandBody(text, strings.Repeat("x", 64<<10)))).ID
			e.Await(t, text, 1)
			disk.Fill()
			e.Release(t, text)
			m.Broker.AwaitNth(round, `JetStream stream '\S+ > jetinfer-records-errand' critical write error`)
			for _, probe := range probes {
				fixture.AwaitReadiness(t, probe, 503, "disk is full")
			}
			mesh.RequireError(t, fixture.TaskPost(m, "errand", fixture.ErrandBody("refused")), 503, "queue_full", "disk is full")
			mesh.Write(t, dir, map[string]string{"errand/note": text})
			output, exitCode := m.Run("push", dir)
			require.NotZero(t, exitCode)
			require.Contains(t, output, "disk is full")

			disk.Free()
			for _, probe := range probes {
				fixture.AwaitReadiness(t, probe, 200, "ready")
			}
			require.Equal(t, task.Succeeded, fixture.TaskFinal(t, m, during).State)
			fixture.TaskRequireEcho(t, m, before, "before")
			fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, "errand", "after"), "after")
			require.Equal(t, 200, m.Predict("errand", fixture.ErrandBody("live")).Status)
		}
		m.Push(dir)
		m.Broker.Stop()
	}

	t.Run("up", func(t *testing.T) {
		t.Parallel()
		dir, e := folder(t)
		m, disk := mesh.OnDisk(t, diskSize, "up", dir, "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0")
		m.Broker.Await("jetinfer is ready")
		m.HTTP = m.Broker.Await(`HTTP +(\S+)\n`)
		exercise(t, m, disk, dir, e, m)
	})
	t.Run("broker with a password", func(t *testing.T) {
		t.Parallel()
		dir, e := folder(t)
		config := mesh.Folder(t, map[string]string{"nats.conf": "authorization {user: jetinfer, password: secret}"})
		m, disk := mesh.OnDisk(t, diskSize, "broker", "--config", config+"/nats.conf")
		m.NATS = strings.Replace(m.NATS, "://", "://jetinfer:secret@", 1)
		m.Push(dir)
		m.Gateway()
		exercise(t, m, disk, dir, e, m, fixture.HealthOf(t, m.Replica("model", "errand", "--health", "127.0.0.1:0")))
	})
}
