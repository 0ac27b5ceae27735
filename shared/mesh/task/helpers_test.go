package task_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const model = "echo"

var errBroken = infer.Errorf(infer.ModelFailed, "broken")

// bench is a store on a broker of its own, with one model. The test plays its replicas.
type bench struct {
	*task.Store
	t       *testing.T
	broker  *brokertest.Broker
	js      jetstream.JetStream
	version *spec.Version
}

func newBench(t *testing.T, attempts int, keep time.Duration) *bench {
	t.Parallel()
	b, log := &bench{t: t, broker: brokertest.Start(t)}, slog.New(slog.DiscardHandler)
	text := []tensor.Info{{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}}}
	b.js, b.version = b.broker.Conn.JS, &spec.Version{
		Model: model, Number: 1, Runtime: spec.RuntimePython, Service: spec.ServiceModel, Inputs: text, Outputs: text,
		Queue: spec.Queue{Timeout: time.Minute}, Tasks: spec.Tasks{Attempts: attempts, Keep: keep},
	}
	active := &spec.Model{Name: model, Versions: []*spec.Version{b.version}}
	require.NoError(t, queue.Provision(t.Context(), b.js, active))
	catalog, err := registry.Watch(t.Context(), b.broker.Conn, log)
	require.NoError(t, err)
	t.Cleanup(catalog.Close)
	_, err = catalog.Put(t.Context(), model, registry.Record{Active: active})
	require.NoError(t, err)
	b.Store = task.NewStore(b.broker.Conn, catalog, log)
	return b
}

func texts(text string) []tensor.Tensor {
	return []tensor.Tensor{{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{1}, Data: tensor.AppendElement(nil, text)}}
}

func reply(text string) infer.Reply { return infer.Reply{Outputs: texts(text), Final: true} }

func large() string { return strings.Repeat("x", 2*wire.MaxMessageSize) }

func (b *bench) submission(text string) task.Submission {
	return task.Submission{Version: b.version, Request: infer.Request{Inputs: texts(text)}}
}

// submit returns a new task's id and queue entry.
func (b *bench) submit(text string) (id string, entry []byte) {
	b.t.Helper()
	status, err := b.Submit(b.t.Context(), b.submission(text))
	require.NoError(b.t, err)
	return status.ID, b.lastEntry().Data
}

func (b *bench) stream(name string) jetstream.Stream {
	b.t.Helper()
	stream, err := b.js.Stream(b.t.Context(), name)
	require.NoError(b.t, err)
	return stream
}

func (b *bench) queue() jetstream.Stream { return b.stream(wire.StreamName(infer.Tasks, model)) }

func (b *bench) lastEntry() *jetstream.RawStreamMsg {
	b.t.Helper()
	msg, err := b.queue().GetLastMsgForSubject(b.t.Context(), wire.EntrySubject(model, wire.Any, wire.Any, wire.Any))
	require.NoError(b.t, err)
	return msg
}

// ackAll empties the queue, as replicas do once tasks have finished.
func (b *bench) ackAll() { require.NoError(b.t, b.queue().Purge(b.t.Context())) }

func (b *bench) claimer(owner string) *task.Claimer {
	b.t.Helper()
	claimer, err := b.NewClaimer(owner)
	require.NoError(b.t, err)
	b.t.Cleanup(claimer.Close)
	return claimer
}

// offer asks again for as long as the entry is postponed.
func (b *bench) offer(claimer *task.Claimer, entry []byte) (offer *task.Offer, verdict task.Verdict) {
	b.t.Helper()
	b.until(func() bool {
		offer, verdict = claimer.Inspect(b.t.Context(), b.version, entry, true)
		return verdict.Delay == 0
	})
	return offer, verdict
}

func (b *bench) claim(claimer *task.Claimer, entry []byte) *task.Attempt {
	b.t.Helper()
	offer, verdict := b.offer(claimer, entry)
	require.NotNil(b.t, offer, "%+v", verdict)
	attempt, verdict := offer.Claim(b.t.Context())
	require.NotNil(b.t, attempt, "%+v", verdict)
	return attempt
}

func (b *bench) get(id string) task.Task {
	b.t.Helper()
	found, err := b.Get(b.t.Context(), id, 0, nil)
	require.NoError(b.t, err)
	return found
}

func (b *bench) requireResult(id, want string) {
	b.t.Helper()
	outputs, err := b.get(id).Outputs(b.t.Context())
	require.NoError(b.t, err)
	require.True(b.t, string(outputs[0].Elements()[0]) == want, "the result differs")
}

func (b *bench) count(stream string) uint64 { return b.stream(stream).CachedInfo().State.Msgs }

func (b *bench) payloadMessages() uint64 { return b.count("OBJ_" + wire.TaskPayloadsBucket().Bucket) }

func (b *bench) until(holds func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "waited in vain")
	}
}

func (b *bench) doFollowUps() {
	var running sync.WaitGroup
	running.Go(func() { _ = b.CleanUp(b.t.Context()) }) // It fails only on a closed connection.
	b.t.Cleanup(running.Wait)
}

// race runs the functions at once.
func race(ctx context.Context, rivals ...func(context.Context)) {
	var all sync.WaitGroup
	for _, rival := range rivals {
		all.Go(func() { rival(ctx) })
	}
	all.Wait()
}
