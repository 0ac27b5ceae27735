package models

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

func oneGPU(t *testing.T) *nvmlstub.Host {
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	t.Cleanup(func() { require.False(t, gpus.Exhausted(), "a model loaded before the memory was free") })
	return gpus
}

func TestGPUTurnsBetweenProcesses(t *testing.T) {
	t.Parallel()
	gpus, g, m := oneGPU(t), newGPUModels(t), mesh.New(t)
	g.write("a", gpuLarge(1))
	g.write("b", gpuLarge(2))
	m.Push(g.dir)
	m.Gateway()
	a := m.Start(gpus.With("model", "a")...)
	gpuAwaitRevision(t, m, a, "a", gpuHolds)
	twin := m.Start(gpus.With("model", "a")...)
	gpuAwaitRevision(t, m, twin, "a", gpuAwaits)
	forA := gpuTraffic(t, m, "a")
	forA.Await(40)
	require.Equal(t, []string{"a"}, g.loads(), "a model is not swapped for itself")

	a.Kill()
	gpuAwaitRevision(t, m, twin, "a", gpuHolds)
	m.Start(gpus.With("model", "b")...)
	forB := gpuTraffic(t, m, "b")
	forB.Await(5)
	forA.Await(5)
	forB.Await(5)
	require.Empty(t, slices.Concat(forA.Stop(), forB.Stop()))
	require.Equal(t, []string{"a", "a", "b", "a", "b"}, g.loads()[:5])
	require.Less(t, len(g.loads()), 10, "a turn serves many requests")
}

func TestGPUTurnsInOneProcess(t *testing.T) {
	t.Parallel()
	g := newGPUModels(t)
	g.write("a/1", gpuLarge(1))
	g.write("a/2", gpuLarge(2))
	g.write("b", gpuLarge(10))
	mesh.Write(t, g.dir, map[string]string{"both/model.yaml": `runtime: ensemble
inputs: [{name: x, datatype: INT64, shape: [-1]}]
steps: {first: {model: a, inputs: {x: x}}, second: {model: b, inputs: {x: first.n}}}
outputs: [{name: n, from: second.n}, {name: device, from: second.device}]`})
	m, up := gpuUp(t, oneGPU(t).With(), g.dir)
	require.ElementsMatch(t, []string{"a/1", "a/2", "b"}, g.loads(), "each has been tried once")
	gpuRequireAnswer(t, m, "both", 12)
	gpuAwaitReport(t, m, up, "both versions wait", func(r status.Report) bool {
		return gpuAwaits(r.Models["a"].Revisions[0]) && gpuAwaits(r.Models["a"].Revisions[1])
	})
	require.Equal(t, 200, m.Get("/v2/models/a/ready").Status)

	before := len(g.loads())
	submit := func(query string) string {
		return mesh.Decode[task.Status](t, m.Post("/api/models/a/tasks?"+query, fixture.SumBody(0))).ID
	}
	submit("version=2&delay=1h")
	consumer, err := fixture.JetStreamOf(t, m).Consumer(t.Context(), wire.StreamName("tasks", "a"), wire.ConsumerName(2))
	require.NoError(t, err)
	mesh.Until(t, "the delayed task has been looked at", func() bool {
		info, err := consumer.Info(t.Context())
		return err == nil && info.NumAckPending == 1
	})
	fixture.TaskEnds(t, m, submit("version=1&delay=1s"), task.Succeeded, 1)
	gpuRequireAnswer(t, m, "b", 10)
	require.Equal(t, []string{"a/1", "b"}, g.loads()[before:], "only a task that is due gets a turn")
	up.Stop()
}

func TestGPURollover(t *testing.T) {
	t.Parallel()
	g := newGPUModels(t)
	g.write("a", gpuLarge(1))
	m, _ := gpuUp(t, oneGPU(t).With(), g.dir)
	traffic := gpuTraffic(t, m, "a")
	traffic.Await(5)

	m.Push(g.write("a", gpuLarge(2)))
	gpuRequireAnswer(t, m, "a", 2)

	require.Contains(t, fixture.PuppetRefusal(t, m, "push", g.write("a", gpuLarge(-1))), "these weights are broken")
	gpuRequireAnswer(t, m, "a", 2)

	loads, resume := len(g.loads()), g.stall(3)
	abandoned := m.Start("push", g.write("a", gpuLarge(3)))
	mesh.Until(t, "the staged revision has the device", func() bool { return len(g.loads()) > loads })
	abandoned.Kill()
	resume()
	gpuRequireAnswer(t, m, "a", 2)
	traffic.Await(5)
	require.Empty(t, traffic.Stop())
}

func TestGPUIsTakenFromStreamsAndSequences(t *testing.T) {
	t.Parallel()
	g := newGPUModels(t)
	g.write("endless", gpuModel{keys: "gpu: {memory: 6GiB}\nstreaming: true", takes: 6, predict: gpuStream})
	g.write("sum", gpuModel{keys: "gpu: {memory: 6GiB}\nsequence: {idle: 1h}", takes: 6, predict: gpuSequence})
	m, up := gpuUp(t, oneGPU(t).With(), g.dir, "--drain-timeout", "1s")

	next, _ := fixture.FlowEvents(t, m.HTTP+"/api/models/endless/predict", fixture.SumBody(7))
	require.Equal(t, "7", next().String())
	sum := fixture.NewSequenceCaller(t, m, "sum", "one")
	started := sum.Send(1, "sequence_start", true)
	require.Regexp(t, `7 unavailable$`, next.Rest())
	require.Equal(t, "1", sum.Await(started).String())
	require.Equal(t, "3", sum.Add(2))

	next, leave := fixture.FlowEvents(t, m.HTTP+"/api/models/endless/predict", fixture.SumBody(8))
	require.Equal(t, "8", next().String())
	leave()
	up.Await(`giving up the GPU.*model=sum.*idle=false`)
	require.Equal(t, fixture.SequenceLost, sum.Add(1))
}
