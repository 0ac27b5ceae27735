package serving

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	crowdCallers = 48
	// enoughBundled is the number of bundled requests that a test waits for. Some of them are then refused ones.
	enoughBundled = 30
)

// crowd is traffic in which each call has a number of its own, and every seventh is one that the probe refuses.
type crowd struct {
	*mesh.Traffic
	sent atomic.Int64
}

// startCrowd returns once requests for the model travel in bundles.
func startCrowd(t *testing.T, m *mesh.Mesh, js jetstream.JetStream, model string, factor int) *crowd {
	queued, err := js.Conn().SubscribeSync(wire.LiveSubject(model, 1))
	require.NoError(t, err)
	defer queued.Unsubscribe() //nolint:errcheck // The connection ends with the test.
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
	// Requests are bundled only if they happen to reach the gateway together, which is rare when the callers get little CPU.
	for bundled, limit := 0, mesh.Limit(t, "requests travel in bundles"); bundled < enoughBundled; limit() {
		msg, err := queued.NextMsg(mesh.Patience)
		require.NoError(t, err)
		envelope, err := wire.DecodeEnvelope(msg.Data)
		require.NoError(t, err)
		if len(envelope.Requests) > 1 {
			bundled += len(envelope.Requests)
		}
	}
	return c
}

func TestBundledRequests(t *testing.T) {
	t.Parallel()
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
		m.Start("model", "step")
		require.Empty(t, startCrowd(t, m, js, "chain", 4).Stop())
		fixture.AwaitLive(t, js, "chain", 0)
		fixture.AwaitLive(t, js, "step", 0)
	})

	t.Run("each is counted when the model stalls", func(t *testing.T) {
		m := m.For(t)
		m.Start("model", "stalling")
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

	t.Run("their batch waits for its last row", func(t *testing.T) {
		m := m.For(t)
		m.Start("model", "patient")
		row := fixture.RequestOf("", tensor.New("x", tensor.Shape{1, 1}, []float32{1}))
		_, err := js.Publish(t.Context(), wire.LiveSubject("patient", 1), wire.Envelope{Inbox: "a", Requests: []wire.Request{row, row}}.Encode())
		require.NoError(t, err)
		mesh.Until(t, "both wait for more", func() bool { return m.Queues("patient").BatchWaiting == 2 })
		fixture.RequireRow(t, m.Predict("patient", fixture.RowOf(2)), 4)
		require.Equal(t, [][]float64{{1, 1, 2}}, patient.Runs(t))
	})

	t.Run("none is lost with its replica", func(t *testing.T) {
		m := m.For(t)
		replica := m.Start("model", "dying")
		callers := startCrowd(t, m, js, "dying", 2)
		replica.Kill()
		m.Start("model", "dying")
		require.Empty(t, callers.Stop())
		fixture.AwaitLive(t, js, "dying", 0)
	})
}
