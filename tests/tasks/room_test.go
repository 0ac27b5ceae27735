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
	for limit := mesh.Limit(t, "the storage is full"); ; limit() {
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
			mesh.Becomes(t, "the greedy model is refused", func() int { return fixture.TaskPost(m, "greedy", fixture.ErrandBody("more")).Status }, 503, 202)
			mesh.RequireError(t, fixture.TaskPost(m, "greedy", fixture.ErrandBody("more")), 503, "queue_full", `storage is full for model "greedy"`)

			fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, "modest", fmt.Sprint("grow ", 100<<10)), strings.Repeat("g", 100<<10))
			mesh.Write(t, dir, map[string]string{"modest/weights": taskNoise("weights", 2<<20)})
			m.Push(dir)
		})
	}
}
