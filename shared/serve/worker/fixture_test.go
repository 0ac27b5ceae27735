package worker_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

const (
	model = "echo"
	inbox = "caller"
	// patience is how long a test waits for what should come at once.
	patience = 30 * time.Second
)

var quiet = slog.New(slog.DiscardHandler)

// mesh is a broker with the queues of one model. The test plays the caller, and the model through a handler.
// A request is known by a name, which is its input too: one row, with an element for each letter.
type mesh struct {
	t       *testing.T
	conn    *broker.Conn
	version *spec.Version
	catalog *registry.Catalog
	tasks   *task.Store
	// frames has all replies but heartbeats.
	frames    chan wire.Frame
	handBacks atomic.Int32
}

func newMesh(t *testing.T, changes ...func(*spec.Version)) *mesh {
	t.Parallel()
	x := []tensor.Info{{Name: "x", Datatype: tensor.Uint8, Shape: tensor.Shape{-1, -1}}}
	m := &mesh{t: t, conn: brokertest.Start(t).Conn, frames: make(chan wire.Frame, 100), version: &spec.Version{
		Model: model, Number: 1, Revision: "new", Runtime: spec.RuntimePython, Service: spec.ServiceModel, Inputs: x, Outputs: x, Timeout: time.Hour,
		Queue: spec.Queue{MaxRequests: 100, MaxBytes: 1 << 20, Timeout: time.Hour},
		Tasks: spec.Tasks{Attempts: 1, Timeout: time.Hour, Keep: time.Hour, MaxQueued: 100},
	}}
	for _, change := range changes {
		change(m.version)
	}
	active := &spec.Model{Name: model, Versions: []*spec.Version{m.version}}
	require.NoError(t, queue.Provision(t.Context(), m.conn.JS, active))
	var err error
	m.catalog, err = registry.Watch(t.Context(), m.conn, quiet)
	require.NoError(t, err)
	t.Cleanup(m.catalog.Close)
	_, err = m.catalog.Put(t.Context(), model, registry.Record{Active: active})
	require.NoError(t, err)
	m.tasks = task.NewStore(m.conn, m.catalog, quiet)

	_, err = m.conn.NATS.Subscribe(wire.ReplySubject(inbox), func(msg *nats.Msg) {
		frames, _ := wire.DecodeFrames(msg.Data) // The test misses what cannot be read.
		for _, frame := range frames {
			if !frame.Heartbeat {
				m.frames <- frame
			}
		}
	})
	require.NoError(t, err)
	_, err = m.conn.NATS.Subscribe("$JS.ACK.>", func(msg *nats.Msg) {
		if string(msg.Data) == "-NAK" {
			m.handBacks.Add(1)
		}
	})
	require.NoError(t, err)
	return m
}

// replica is a running worker. stop returns once it has drained.
type replica struct {
	*worker.Worker
	stop func()
}

// start returns a replica that takes work only from the queues.
func (m *mesh) start(drain time.Duration, target *worker.Target, standbys ...*worker.Target) replica {
	return m.startIn(nil, drain, target, standbys...)
}

func (m *mesh) startIn(process *direct.Process, drain time.Duration, target *worker.Target, standbys ...*worker.Target) replica {
	claimer, err := m.tasks.NewClaimer(nuid.Next())
	require.NoError(m.t, err)
	m.t.Cleanup(claimer.Close)
	w := worker.Start(worker.Config{
		Model: model, Conn: m.conn, Process: process, Claimer: claimer, Retention: registry.NewRetention(m.catalog),
		Requests: payload.NewBucket(m.conn, wire.RequestsBucket()), Replies: payload.NewBucket(m.conn, wire.RepliesBucket()),
		Gauges: &status.Gauges{}, RestoreQueues: func() {}, DrainTimeout: drain, Log: quiet,
	})
	w.Serve([]*worker.Target{target}, standbys)
	r := replica{w, sync.OnceFunc(w.Stop)}
	m.t.Cleanup(r.stop)
	return r
}

func request(name string) infer.Request {
	return infer.Request{ID: name, Inputs: []tensor.Tensor{{Name: "x", Datatype: tensor.Uint8, Shape: tensor.Shape{1, len(name)}, Data: []byte(name)}}}
}

func envelope(requests ...infer.Request) []byte {
	e := wire.Envelope{Inbox: inbox}
	for _, r := range requests {
		e.Requests = append(e.Requests, wire.Request{Request: r})
	}
	return e.Encode()
}

// enqueue queues one message, which is a bundle if it has several requests.
func (m *mesh) enqueue(requests ...infer.Request) {
	_, err := m.conn.JS.Publish(m.t.Context(), wire.LiveSubject(model, 1), envelope(requests...))
	require.NoError(m.t, err)
}

func (m *mesh) call(names ...string) {
	for _, name := range names {
		m.enqueue(request(name))
	}
}

func (m *mesh) submit(name string) (id string) {
	submitted, err := m.tasks.Submit(m.t.Context(), task.Submission{Version: m.version, Request: request(name)})
	require.NoError(m.t, err)
	return submitted.ID
}

func (m *mesh) signal(word wire.Signal) {
	word.Inbox = inbox
	body, err := json.Marshal(word)
	require.NoError(m.t, err)
	require.NoError(m.t, m.conn.NATS.Publish(wire.SignalSubject(model), body))
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
	}
	return value
}

// requireEchoes checks that the next replies are the right answers to these requests, in any order.
func (m *mesh) requireEchoes(names ...string) {
	m.t.Helper()
	var answered []string
	for range names {
		frame := receive(m.t, m.frames)
		require.Nil(m.t, frame.Err)
		require.True(m.t, frame.Final)
		require.Equal(m.t, request(frame.RequestID).Inputs, frame.Outputs)
		answered = append(answered, frame.RequestID)
	}
	require.ElementsMatch(m.t, names, answered)
}

func (m *mesh) requireFailure(name string, code infer.Code) {
	m.t.Helper()
	frame := receive(m.t, m.frames)
	require.Equal(m.t, name, frame.RequestID)
	require.NotNil(m.t, frame.Err)
	require.Equal(m.t, code, frame.Err.Code, frame.Err.Message)
}

func (m *mesh) requireTaskEchoes(id, name string) {
	m.t.Helper()
	finished, err := m.tasks.Get(m.t.Context(), id, patience, nil)
	require.NoError(m.t, err)
	outputs, err := finished.Outputs(m.t.Context())
	require.NoError(m.t, err)
	require.Equal(m.t, request(name).Inputs, outputs)
}

func (m *mesh) await(holds func() bool) {
	m.t.Helper()
	require.Eventually(m.t, holds, patience, 2*time.Millisecond)
}

// awaitBacklog waits until so many messages of either lane are not settled.
func (m *mesh) awaitBacklog(n int64) {
	m.t.Helper()
	m.await(func() bool {
		backlog, err := queue.TotalBacklog(m.t.Context(), m.conn.JS, m.version)
		return err == nil && backlog == n
	})
}

// handler passes its jobs to the test, which ends them. It fails one whose context ends first.
type handler struct {
	t    *testing.T
	room int
	// async makes Handle return at once, and not when its jobs have ended.
	async bool
	// defers names the request that is put off the first time.
	defers   string
	deferred []*infer.Job

	open      atomic.Int32
	handed    chan []*pending
	forgotten chan uint64
}

type pending struct {
	*infer.Job
	end func(infer.Reply)
}

func (p *pending) name() string { return string(p.Inputs[0].Data) }
func (p *pending) echo()        { p.end(infer.Reply{Outputs: p.Inputs, Final: true}) }

// target returns one with a single handler, which takes so many jobs at once.
func (m *mesh) target(room int) (*worker.Target, *handler) {
	h := &handler{t: m.t, room: room, handed: make(chan []*pending, 100), forgotten: make(chan uint64, 100)}
	return &worker.Target{Version: m.version, Handlers: []infer.Handler{h}}, h
}

func (m *mesh) batching(batch spec.Batch) (*worker.Target, *handler) {
	target, h := m.target(batch.MaxRows)
	target.Batch = &batch
	return target, h
}

func (m *mesh) admitting(jobs int) (*worker.Target, *handler) {
	target, h := m.target(jobs)
	target.Admits, h.async = jobs, true
	return target, h
}

func (h *handler) Room(infer.Lane) int  { return max(h.room-int(h.open.Load()), 0) }
func (h *handler) Forget(handle uint64) { h.forgotten <- handle }

func (h *handler) TakeDeferred() []*infer.Job {
	deferred := h.deferred
	h.deferred = nil
	return deferred
}

func (h *handler) Handle(jobs []*infer.Job) {
	if jobs[0].ID == h.defers {
		h.defers, h.deferred = "", jobs
		return
	}
	if open := h.open.Add(int32(len(jobs))); int(open) > h.room {
		h.t.Errorf("a handler with room for %d jobs has %d", h.room, open)
	}
	var running sync.WaitGroup
	var batch []*pending
	for _, j := range jobs {
		final, emit := make(chan infer.Reply, 1), j.Emit
		var emitting sync.Mutex // The test may be emitting a response when the job's context ends.
		j.Emit = func(reply infer.Reply) {
			emitting.Lock()
			defer emitting.Unlock()
			emit(reply)
		}
		batch = append(batch, &pending{j, func(reply infer.Reply) { final <- reply }})
		running.Go(func() {
			var reply infer.Reply
			select {
			case reply = <-final:
			case <-j.Context.Done():
				reply = infer.Reply{Err: infer.AsError(context.Cause(j.Context)), Final: true}
			}
			h.open.Add(-1)
			j.Emit(reply)
		})
	}
	h.handed <- batch
	if begun := jobs[0].Begun; begun != nil { // Any earlier, and the next batch could reach the test first.
		begun()
	}
	if !h.async {
		running.Wait()
	}
}

// next waits for the next call of Handle, which must bring the named jobs.
func (h *handler) next(names ...string) []*pending {
	h.t.Helper()
	batch := receive(h.t, h.handed)
	var got []string
	for _, p := range batch {
		got = append(got, p.name())
	}
	require.Equal(h.t, names, got)
	return batch
}

// run answers the next calls of Handle. Each of batches lists the names in one, with spaces between.
func (h *handler) run(batches ...string) {
	h.t.Helper()
	for _, names := range batches {
		for _, p := range h.next(strings.Fields(names)...) {
			p.echo()
		}
	}
}

// gatherTwo waits for two jobs, in however many calls of Handle.
func (h *handler) gatherTwo() map[string]*pending {
	h.t.Helper()
	jobs := map[string]*pending{}
	for len(jobs) < 2 {
		for _, p := range receive(h.t, h.handed) {
			jobs[p.name()] = p
		}
	}
	require.Len(h.t, jobs, 2)
	return jobs
}
