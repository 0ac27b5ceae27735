package serving

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	// crowdCallers is small, so that they make no backlog even on a machine that is short of CPU.
	crowdCallers = 8
	// enoughDirect is the number of direct messages that a test waits for. Some of them then hold refused requests.
	enoughDirect = 30
)

// crowd is traffic in which each call has a number of its own, and every seventh is one that the probe refuses.
type crowd struct {
	*mesh.Traffic
	sent atomic.Int64
}

// startCrowd returns once requests go straight to replicas in other processes.
func startCrowd(t *testing.T, m *mesh.Mesh, js jetstream.JetStream, model string, factor int) *crowd {
	direct, err := js.Conn().SubscribeSync(wire.DirectSubject("*", 1))
	require.NoError(t, err)
	defer direct.Unsubscribe() //nolint:errcheck // The connection ends with the test.
	c := &crowd{}
	c.Traffic = mesh.StartTraffic(t, crowdCallers, func() mesh.Answer {
		x := int(c.sent.Add(1))
		want := fmt.Sprintf(`"y":[[%d]]`, factor*x)
		if x%7 == 0 {
			x, want = -1, "-1 is not allowed"
		}
		answer := m.Predict(model, fixture.RowOf(x))
		if strings.Contains(answer.Body, want) {
			return mesh.Answer{Status: 200}
		}
		return mesh.Answer{Body: fmt.Sprintf("got %s for %d", answer.Body, x)}
	})
	for range enoughDirect {
		_, err := direct.NextMsg(mesh.Patience)
		require.NoError(t, err)
	}
	return c
}

// TestDirectRequests runs alone, since a model that is starved of CPU counts as slow and gets few direct requests.
func TestDirectRequests(t *testing.T) {
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "step", "batch: true")
	fixture.AddChain(t, dir, "chain", "step", "step")
	stalling := fixture.AddProbe(t, dir, "stalling", "batch: true")
	fixture.AddProbe(t, dir, "dying", "batch: true")
	patient := fixture.AddProbe(t, dir, "patient", "batch: {max_rows: 3, max_wait: 50m}", "queue: {timeout: 1h}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	js := fixture.JetStreamOf(t, m)

	t.Run("each gets its own answer or error", func(t *testing.T) {
		m := m.For(t)
		m.Start("ensemble")
		m.Replica("model", "step")
		require.Empty(t, startCrowd(t, m, js, "chain", 4).Stop())
		fixture.AwaitLive(t, js, "chain", 0)
		fixture.AwaitLive(t, js, "step", 0)
	})

	t.Run("each is counted when the model stalls", func(t *testing.T) {
		m := m.For(t)
		m.Replica("model", "stalling")
		callers := startCrowd(t, m, js, "stalling", 2)
		held := m.Send("stalling?param.hold=true", fixture.RowOf(0))
		mesh.Until(t, "all callers are counted", func() bool {
			q := m.Queues("stalling")
			return q.InFlight == crowdCallers+1 && q.Lanes[infer.Live].Waiting+q.BatchWaiting+q.Running == crowdCallers+1
		})
		stalling.Release(t)
		fixture.RequireRow(t, <-held, 0)
		require.Empty(t, callers.Stop())
		mesh.Until(t, "none is counted", func() bool { q := m.Queues("stalling"); return q.InFlight+q.Lanes[infer.Live].Waiting+q.Running == 0 })
	})

	t.Run("a batch that waits long fills from the queue", func(t *testing.T) {
		m := m.For(t)
		m.Start("model", "patient")
		row := fixture.RequestOf("", tensor.New("x", tensor.Shape{1, 1}, []float32{1}))
		_, err := js.Publish(t.Context(), wire.LiveSubject("patient", 1), wire.Envelope{Inbox: "a", Requests: []wire.Request{row, row}}.Encode())
		require.NoError(t, err)
		mesh.Until(t, "both wait for more", func() bool { return m.Queues("patient").BatchWaiting == 2 })
		fixture.RequireRow(t, m.Predict("patient", fixture.RowOf(2)), 4)
		require.Equal(t, [][]float64{{1, 1, 2}}, patient.Runs(t))
	})

	for name, harm := range map[string]func(*mesh.Process){"killed": (*mesh.Process).Kill, "frozen": func(p *mesh.Process) { p.Signal(syscall.SIGSTOP) }} {
		t.Run("none is lost with a replica that is "+name, func(t *testing.T) {
			m := m.For(t)
			replica := m.Replica("model", "dying")
			defer replica.Kill()
			callers := startCrowd(t, m, js, "dying", 2)
			harm(replica)
			m.Start("model", "dying")
			require.Empty(t, callers.Stop())
			fixture.AwaitLive(t, js, "dying", 0)
		})
	}
}

func TestOnlyDirectOffQueuesALoneCallersRequests(t *testing.T) {
	t.Parallel()
	const calls = 20
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	mesh.Write(t, dir, map[string]string{"chain/model.yaml": `
inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]
steps: {a: {model: double, inputs: {x: x}}, b: {model: double, inputs: {x: a.y}}}
outputs: [{name: y, from: b.y}]`})
	// queuedBy makes the calls, and returns how many messages the two queues took meanwhile.
	queuedBy := func(m *mesh.Mesh, js jetstream.JetStream) int {
		received := func() int {
			depths, err := queue.Depths(t.Context(), js)
			require.NoError(t, err)
			return int(depths[wire.StreamName(infer.Live, "chain")].Received + depths[wire.StreamName(infer.Live, "double")].Received)
		}
		before := received()
		for range calls {
			fixture.RequireRow(t, m.Predict("chain", fixture.FourOnes), 4, 4, 4, 4)
		}
		return received() - before
	}
	on, off := mesh.Up(t, dir), mesh.Up(t, dir, "--direct", "off")
	require.Equal(t, 3*calls, queuedBy(off, fixture.JetStreamOf(t, off)))
	js := fixture.JetStreamOf(t, on)
	mesh.Until(t, "no call passes through a queue", func() bool { return queuedBy(on, js) == 0 })

	output, exitCode := mesh.Run(t, "gateway", "--direct", "maybe")
	require.NotZero(t, exitCode)
	require.Contains(t, output, "use on or off")
}
