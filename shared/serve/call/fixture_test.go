package call_test

import (
	"encoding/json"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

const patience = 20 * time.Second

// fixture is a caller and its queue on a real broker. The test plays the replica: it
// overhears what is published and answers that, so only the caller removes messages.
type fixture struct {
	*brokertest.Broker
	*call.Caller
	t                  *testing.T
	version            *spec.Version
	published, signals *nats.Subscription
	// ended has the ids of the sequences that the caller has closed.
	ended chan string
}

func newFixture(t *testing.T, configure func(*spec.Version)) *fixture {
	t.Parallel()
	f := &fixture{Broker: brokertest.Start(t), t: t, ended: make(chan string, 16)}
	f.version = &spec.Version{
		Model: "m", Number: 1, Inputs: []tensor.Info{{Name: "x", Datatype: values(0)[0].Datatype, Shape: tensor.Shape{-1}}},
		Queue: spec.Queue{MaxRequests: 1000, MaxBytes: 64 << 20, Timeout: time.Hour},
		Tasks: spec.Tasks{Attempts: 1, Timeout: time.Hour, Keep: time.Hour, MaxQueued: 100},
	}
	if configure != nil {
		configure(f.version)
	}
	conn, log := f.Conn, slog.New(slog.DiscardHandler)
	require.NoError(t, registry.Found(t.Context(), conn, 1))
	require.NoError(t, queue.Provision(t.Context(), conn.JS, &spec.Model{Name: "m", Versions: []*spec.Version{f.version}}))
	catalog, err := registry.Watch(t.Context(), conn, log)
	require.NoError(t, err)
	t.Cleanup(catalog.Close)
	announcer, err := status.Announce(conn, status.Command, nil)
	require.NoError(t, err)
	t.Cleanup(announcer.Close)
	tracer, err := telemetry.Open(t.Context(), status.Command, log)
	require.NoError(t, err)
	t.Cleanup(tracer.Close)
	queued, err := transport.NewQueue(conn, catalog, log)
	require.NoError(t, err)
	t.Cleanup(queued.Close)
	f.Caller = call.NewCaller(call.Config{
		Transport: queued, Conn: conn, Announcer: announcer, Tracer: tracer,
		Observer:    func() (*status.Observer, error) { return status.Observe(conn) },
		EndSequence: func(_ *spec.Version, sequence infer.Sequence) { f.ended <- sequence.ID },
		ExplainWait: func([]status.Report, *spec.Version) string { return "" },
	})
	t.Cleanup(func() {
		f.Close()
		gauges := announcer.Gauges("m")
		require.Equal(t, [2]int64{}, [2]int64{gauges.Pending.Load(), gauges.InFlight.Load()})
	})
	f.published, f.signals = f.subscribe(wire.LiveSubject("m", 1)), f.subscribe(wire.SignalSubject("m"))
	return f
}

func (f *fixture) subscribe(subject string) *nats.Subscription {
	sub, err := f.Conn.NATS.SubscribeSync(subject)
	require.NoError(f.t, err)
	return sub
}

func values(x ...int32) []tensor.Tensor {
	return []tensor.Tensor{tensor.New("x", tensor.Shape{len(x)}, x)}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

// started is a call and its outcome.
type started struct {
	*call.Call
	t     *testing.T
	reply chan infer.Reply
}

func (f *fixture) start(request infer.Request, whenFull call.WhenFull) started {
	f.t.Helper()
	replies := make(chan infer.Reply, 1)
	c, err := f.Start(f.version, request, whenFull, func(reply infer.Reply) { replies <- reply })
	require.NoError(f.t, err)
	return started{c, f.t, replies}
}

func (f *fixture) send(x ...int32) started {
	return f.start(infer.Request{Inputs: values(x...)}, call.Refuse)
}

func (s started) gives(x ...int32) {
	s.t.Helper()
	reply := receive(s.t, s.reply)
	require.Nil(s.t, reply.Err)
	require.Equal(s.t, values(x...), reply.Outputs)
}

func (s started) fails(code infer.Code) {
	s.t.Helper()
	failure := receive(s.t, s.reply).Err
	require.NotNil(s.t, failure)
	require.Equal(s.t, code, failure.Code, failure.Message)
}

func (f *fixture) next(sub *nats.Subscription) wire.Envelope {
	f.t.Helper()
	msg, err := sub.NextMsg(patience)
	require.NoError(f.t, err)
	envelope, err := wire.DecodeEnvelope(msg.Data)
	require.NoError(f.t, err)
	return envelope
}

// reply sends a frame to each request of an envelope.
func (f *fixture) reply(to wire.Envelope, frame wire.Frame) {
	for _, request := range to.Requests {
		frame.RequestID = request.ID
		require.NoError(f.t, f.Conn.NATS.Publish(wire.ReplySubject(to.Inbox), wire.EncodeFrames(frame)))
	}
}

func answer(x ...int32) wire.Frame {
	return wire.Frame{Reply: infer.Reply{Outputs: values(x...), Final: true}}
}

// awaitSignal skips the signals that only keep a session alive.
func (f *fixture) awaitSignal(wanted func(wire.Signal) bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); ; {
		msg, err := f.signals.NextMsg(time.Until(deadline))
		require.NoError(f.t, err)
		var signal wire.Signal
		require.NoError(f.t, json.Unmarshal(msg.Data, &signal))
		if wanted(signal) {
			return
		}
	}
}

func (f *fixture) awaitMessages(stream string, count uint64) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		s, err := f.Conn.JS.Stream(f.t.Context(), stream)
		return err == nil && s.CachedInfo().State.Msgs == count
	}, patience, 2*time.Millisecond)
}

func (f *fixture) awaitQueued(count uint64) {
	f.t.Helper()
	f.awaitMessages(wire.StreamName(infer.Live, "m"), count)
}

func (f *fixture) reconnect() {
	reconnected := f.Conn.Reconnected()
	require.NoError(f.t, f.Conn.NATS.ForceReconnect())
	receive(f.t, reconnected)
}
