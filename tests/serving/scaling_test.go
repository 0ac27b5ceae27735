package serving

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

func awaitReplicas(t *testing.T, m *mesh.Mesh, model string, n int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("%s has %d replicas", model, n), func() bool { return m.Queues(model).Replicas == n })
}

func editModel(t *testing.T, dir, name, old, replacement string) {
	text, err := os.ReadFile(filepath.Join(dir, name, "model.yaml"))
	require.NoError(t, err)
	mesh.Write(t, dir, map[string]string{name + "/model.yaml": strings.Replace(string(text), old, replacement, 1)})
}

func countStarts(agent *mesh.Process, model string) (starts int) {
	for line := range strings.Lines(agent.Output()) {
		if strings.Contains(line, `msg="starting a replica"`) && strings.Contains(line, "model="+model+" ") {
			starts++
		}
	}
	return starts
}

func TestOnlyTheSlowStageScales(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const scale = "scale: {min: 1, max: 4}"
	mesh.AddSleeper(t, dir, "fast", 0, scale)
	mesh.AddSleeper(t, dir, "slow", 400*time.Millisecond, scale)
	fixture.AddChain(t, dir, "pipeline", "fast", "slow")
	editModel(t, dir, "pipeline", "steps:", scale+"\nsteps:")
	m := mesh.Up(t, dir, "--scale-down-after", "3s")
	call := func() mesh.Answer { return m.Predict("pipeline", fixture.RowOf(1)) }
	trickle := mesh.StartTraffic(t, 1, call)
	trickle.Await(2)

	step := mesh.StartTraffic(t, 3, call)
	mesh.Until(t, "the slow step shows as the bottleneck", func() bool {
		found := m.Queues("pipeline").Bottleneck
		return found != nil && *found == status.Bottleneck{Version: 1, Step: "slow1", Model: "slow", Saturated: true}
	})
	mesh.Until(t, "more replicas have cleared the backlog", func() bool {
		q := m.Queues("slow")
		return q.Replicas >= 3 && q.Lanes[infer.Live].Waiting == 0
	})
	step.Await(10)
	require.Empty(t, step.Stop())

	m.Broker.Await(`msg="draining a replica"`)
	trickle.Await(3)
	require.Empty(t, trickle.Stop())
	awaitReplicas(t, m, "slow", 1)
	require.Zero(t, countStarts(m.Broker, "fast"))
	require.Zero(t, countStarts(m.Broker, "pipeline"))
	require.LessOrEqual(t, countStarts(m.Broker, "slow"), 3, "no replica was stopped and started again")
	m.Broker.Stop()
}

func TestAgents(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mesh.AddSleeper(t, dir, "live", 0, "scale: {min: 0, max: 1}")
	fixture.AddErrand(t, dir, "later", "scale: {min: 0, max: 1}")
	long := fixture.AddErrand(t, dir, "long", "scale: {min: 0, max: 2}")
	mesh.AddSleeper(t, dir, "shared", 0, "scale: {min: 2, max: 2}")
	mesh.AddSleeper(t, dir, "large", 0, "scale: {min: 5, max: 5}", "gpu: {memory: 3GiB}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()

	fixture.ShareMesh(t, m, "from zero and back for a caller", func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, 503, m.Get("/v2/models/live/ready").Status)
		agent := m.Start("agent", "live", "shraed", "--scale-down-after", "0s")
		agent.Await(`did you mean ."shared`)
		mesh.Until(t, "the model counts as ready", func() bool { return m.Get("/v2/models/live/ready").Status == 200 })
		require.Zero(t, countStarts(agent, "live"))
		fixture.RequireRow(t, m.Predict("live", fixture.RowOf(3)), 3)
		agent.Await(`msg="draining a replica"`)
		fixture.RequireRow(t, m.Predict("live", fixture.RowOf(4)), 4)
		agent.Stop()
		awaitReplicas(t, m, "live", 0)
	})

	fixture.ShareMesh(t, m, "for a delayed task only once it is due", func(t *testing.T, m *mesh.Mesh) {
		submit := func(delay string) task.Status {
			answer := m.Post("/api/models/later/tasks?delay="+delay, fixture.ErrandBody("hello"))
			require.Equal(t, 202, answer.Status, answer.Body)
			return fixture.TaskStatus(t, m, mesh.Decode[task.Status](t, answer).ID)
		}
		distant, soon := submit("24h"), submit("5s")
		agent := m.Start("agent", "later", "--scale-down-after", "0s")
		agent.Await(`msg="starting a replica"`)
		require.False(t, time.Now().Before(soon.DueAt))
		fixture.TaskEnds(t, m, soon.ID, task.Succeeded, 1)
		awaitReplicas(t, m, "later", 0)
		require.Equal(t, task.Queued, fixture.TaskStatus(t, m, distant.ID).State)
	})

	fixture.ShareMesh(t, m, "grow for a long task, and spare the replica that has it", func(t *testing.T, m *mesh.Mesh) {
		fixture.TaskSubmit(t, m, "long", "hold first")
		id := fixture.TaskSubmit(t, m, "long", "hold on")
		agent := m.Start("agent", "long", "--drain-timeout", "1ms")
		mesh.Until(t, "both tasks have lasted", func() bool {
			return len(slices.DeleteFunc(replicaReports(t, m), func(r status.Report) bool { return r.Models["long"].Lasting == 0 })) == 2
		})
		long.Release(t, "hold first")
		editModel(t, dir, "long", "max: 2", "max: 1")
		m.Push(dir + "/long")
		agent.Await(`msg="draining a replica"`)
		awaitReplicas(t, m, "long", 1)
		long.Release(t, "hold on")
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
		require.Equal(t, 1, long.Count(t, "hold on"))
	})

	fixture.ShareMesh(t, m, "replace a killed replica, and a killed agent's", func(t *testing.T, m *mesh.Mesh) {
		first := m.Start("agent", "shared")
		awaitReplicas(t, m, "shared", 2)
		require.NoError(t, syscall.Kill(mesh.Output[[]int](t, m.Predict("shared", fixture.RowOf(1)), "replica")[0], syscall.SIGKILL))
		first.AwaitNth(3, `msg=serving`)
		second := m.Start("agent", "shared")
		second.Await(`msg="starting and stopping`)
		first.Kill()
		second.AwaitNth(2, `msg=serving`)
		awaitReplicas(t, m, "shared", 2)
		second.Stop()
		require.Equal(t, 2, countStarts(second, "shared"))
	})

	fixture.ShareMesh(t, m, "stay within each host's GPUs", func(t *testing.T, m *mesh.Mesh) {
		without := m.Start("CUDA_VISIBLE_DEVICES=", "agent", "large")
		without.Await(`needs 3GiB`)
		gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
		with := m.Start(gpus.With("agent", "large")...)
		awaitReplicas(t, m, "large", 2)
		fixture.RequireRow(t, m.Predict("large", fixture.RowOf(1)), 1)
		device := fmt.Sprintf(`{gpu=%q,host=`, nvmlstub.UUID(0))
		mesh.Until(t, "the metrics show the reservations", func() bool {
			return readMetric(t, m, "jetinfer_gpu_memory_reserved_bytes"+device) == 6*nvmlstub.GiB
		})
		for name, want := range map[string]float64{
			"memory_total_bytes": 8 * nvmlstub.GiB, "utilization_ratio": nvmlstub.Utilization, "power_watts": nvmlstub.Watts, "temperature_celsius": nvmlstub.Celsius,
		} {
			require.InDelta(t, want, readMetric(t, m, "jetinfer_gpu_"+name+device), 1e-9, name)
		}
		listed := mesh.Decode[struct{ GPUs []status.GPU }](t, m.Get("/api/gpus")).GPUs
		require.Len(t, listed, 1, "two replicas report the same device")
		require.Len(t, listed[0].Holders, 2)
		with.Stop()
		require.Equal(t, 2, countStarts(with, "large"))
	})
}

func replicaReports(t *testing.T, m *mesh.Mesh) []status.Report {
	return mesh.Decode[struct{ Replicas []status.Report }](t, m.Get("/api/replicas")).Replicas
}

func TestAnAgentAdmitsNATSCallersOfAModelAtZero(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mesh.AddSleeper(t, dir, "rare", 0, "scale: {min: 0, max: 1}")
	m := mesh.New(t)
	m.Push(dir)
	agent, conn := m.Start("agent"), m.Connect()
	fixture.AwaitNATSAPI(t, conn, "rare")
	fixture.RequireRow(t, fixture.AskNATS(conn, "rare", fixture.RowOf(7)), 7)
	agent.Stop()
}

func TestUpTriesAModelBeforeItScalesToZero(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mesh.AddSleeper(t, dir, "rare", 0, "scale: {min: 0, max: 1}")
	mesh.AddSleeper(t, dir, "broken", 0, "scale: {min: 0, max: 1}")
	// One fails only once the other has come and gone.
	gone := filepath.Join(t.TempDir(), "gone")
	mesh.Write(t, dir, map[string]string{
		"rare/model.py":   mesh.Read(t, "tests/testdata/sleeper/model.py") + fmt.Sprintf("    def unload(self): open(%q, 'w')\n", gone),
		"broken/model.py": fmt.Sprintf("import os, time\nwhile not os.path.exists(%q): time.sleep(0.05)\nraise RuntimeError('no weights')", gone),
	})
	m := mesh.Up(t, dir, "--scale-down-after", "0s")
	require.Regexp(t, `(?s)Not serving:.*no weights`, m.Broker.Stdout())
	awaitReplicas(t, m, "rare", 0)
	fixture.RequireRow(t, m.Predict("rare", fixture.RowOf(2)), 2)
	m.Broker.Stop()
}
