package worker_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// lane is a mesh with the caller's end of the direct lane. Its answers arrive in frames, under the requests' names.
type lane struct {
	*mesh
	caller *transport.Direct
	// own is the caller's process, and theirs that of the replicas which the test starts.
	own, theirs *direct.Process
	// grants has what replicas in other processes have said.
	grants *nats.Subscription
}

func newLane(t *testing.T, near bool, changes ...func(*spec.Version)) *lane {
	roomy := func(v *spec.Version) { v.Queue.MaxRequests = 320 }
	l := &lane{mesh: newMesh(t, append([]func(*spec.Version){roomy}, changes...)...), own: direct.NewProcess(), theirs: direct.NewProcess()}
	if near {
		l.theirs = l.own
	}
	queued, err := transport.NewQueue(l.conn, l.catalog, quiet)
	require.NoError(t, err)
	t.Cleanup(queued.Close)
	l.caller, err = transport.NewDirect(queued, l.own)
	require.NoError(t, err)
	t.Cleanup(l.caller.Close)
	l.grants, err = l.conn.NATS.SubscribeSync(wire.GrantSubject("*"))
	require.NoError(t, err)
	return l
}

// bothWays runs a test with the replicas in the caller's process, and in another.
func bothWays(t *testing.T, test func(t *testing.T, l *lane), changes ...func(*spec.Version)) {
	t.Parallel()
	t.Run("near", func(t *testing.T) { test(t, newLane(t, true, changes...)) })
	t.Run("far", func(t *testing.T) { test(t, newLane(t, false, changes...)) })
}

type receiver struct {
	*mesh
	name string
}

func (r receiver) Receive(transport.Frame) bool { return true }
func (r receiver) Fail(err error)               { r.Answer(wire.Frame{Reply: infer.Reply{Err: infer.AsError(err)}}) }

func (r receiver) Answer(frame wire.Frame) {
	frame.RequestID = r.name
	r.frames <- frame
}

func (l *lane) sendRequest(r infer.Request) transport.Delivery {
	r.Deadline = time.Now().Add(time.Hour)
	return l.caller.Send(&transport.Request{Request: r, Version: l.version, Began: time.Now(), Gauges: &status.Gauges{}}, receiver{l.mesh, r.ID})
}

func (l *lane) send(name string) transport.Delivery { return l.sendRequest(request(name)) }

func (l *lane) dropFrames() {
	for len(l.frames) > 0 {
		<-l.frames
	}
}

// queued counts the live requests that the queue has ever taken. The broker stores a message in the background,
// so the count is certain to include a request only once a replica has it.
func (l *lane) queued() uint64 { return l.depth().Received }

func (l *lane) depth() queue.Depth {
	require.NoError(l.t, l.conn.NATS.Flush())
	depths, err := queue.Depths(l.t.Context(), l.conn.JS)
	require.NoError(l.t, err)
	return depths[wire.StreamName(infer.Live, model)]
}

// open starts a replica and returns once a request has reached it past the queue, which is empty again.
func (l *lane) open(drain time.Duration, target *worker.Target, h *handler) replica {
	r := l.startIn(l.theirs, drain, target)
	for deadline := time.Now().Add(patience); ; {
		require.True(l.t, time.Now().Before(deadline), "the lane never opened")
		before := l.queued()
		l.send("first")
		h.run("first")
		l.requireEchoes("first")
		l.awaitBacklog(0)
		if l.queued() == before {
			return r
		}
	}
}

// room asks the one replica of the process.
func room(process *direct.Process) wire.Room { return process.Replicas(model)[0].Room(1) }

// hold returns a job that came by the lane and runs, while the replica has at least so much room for more.
func (l *lane) hold(h *handler, free int) (*pending, transport.Delivery) {
	for deadline := time.Now().Add(patience); ; {
		require.True(l.t, time.Now().Before(deadline), "the replica never had room")
		before := l.queued()
		delivery := l.send("held")
		held := h.next("held")[0]
		if l.queued() == before && room(l.theirs).Free >= free {
			return held, delivery
		}
		held.echo()
		l.requireEchoes("held")
	}
}

func TestTensorsPassByPointerWithinAProcess(t *testing.T) {
	l := newLane(t, true)
	target, h := l.target(1)
	l.open(patience, target, h)
	large := request(strings.Repeat("x", 2*wire.MaxMessageSize))
	large.ID = "large"
	l.await(func() bool { return room(l.own).Free > 0 })
	l.sendRequest(large)
	receive(t, h.handed)[0].echo()
	require.Same(t, &large.Inputs[0].Data[0], &receive(t, l.frames).Outputs[0].Data[0])
}

func TestBundledRequestsAndAnswersKeepApart(t *testing.T) {
	l := newLane(t, false)
	target, h := l.admitting(64)
	l.open(patience, target, h)
	messages, err := l.conn.NATS.SubscribeSync(wire.DirectSubject("*", 1))
	require.NoError(t, err)
	// Whether requests are coalesced is up to the scheduler, so bursts are sent until some are.
	for bundled, deadline := false, time.Now().Add(patience); !bundled; {
		require.True(t, time.Now().Before(deadline), "no requests were bundled")
		var names []string
		for i := range 32 {
			names = append(names, fmt.Sprint("request", i))
			l.send(names[i])
		}
		var jobs []*pending
		for len(jobs) < len(names) {
			jobs = append(jobs, receive(t, h.handed)...)
		}
		for _, job := range jobs {
			job.echo()
		}
		l.requireEchoes(names...)
		for msg, err := messages.NextMsg(0); err == nil; msg, err = messages.NextMsg(0) {
			envelope, err := wire.DecodeEnvelope(msg.Data)
			require.NoError(t, err)
			bundled = bundled || len(envelope.Requests) > 1
		}
	}
}

func TestWhatWaitsBehindALongRunGoesToAnotherReplica(t *testing.T) {
	bothWays(t, func(_ *testing.T, l *lane) {
		target, h := l.target(1)
		l.open(patience, target, h)
		held, _ := l.hold(h, 1)
		l.send("next")
		other, h2 := l.target(1)
		l.start(patience, other)
		h2.run("next")
		l.requireEchoes("next")
		held.echo()
		l.requireEchoes("held")
	})
}

func TestABacklogClosesTheLaneAndItsEndOpensIt(t *testing.T) {
	l := newLane(t, true)
	var names []string
	for i := range 50 {
		names = append(names, fmt.Sprint("queued", i))
	}
	l.call(names...)
	// The consumer's count, which deliveries carry, catches up with the stream in the background.
	l.await(func() bool { return l.depth().Undelivered == int64(len(names)) })
	target, h := l.target(1)
	l.startIn(l.own, patience, target)
	// A pull that was sent ahead is handed back if a run takes long, so the order is not certain.
	for range 3 {
		receive(t, h.handed)[0].echo()
	}
	running := receive(t, h.handed)[0]
	require.Zero(t, room(l.own).Free)
	l.send("late")
	l.await(func() bool { return l.queued() == uint64(len(names))+1 })
	running.echo()
	for range len(names) - 3 {
		receive(t, h.handed)[0].echo()
	}
	l.requireEchoes(append(names, "late")...)
	l.await(func() bool { return room(l.own).Free > 0 })
}

func TestDirectCallersStarveNeitherTheQueueNorTasks(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lane) {
		target, h := l.target(1)
		l.open(patience, target, h)
		running, _ := l.hold(h, 2)
		l.call("queued")
		id := l.submit("task")
		// Each run ends only when the next request is there, so the replica is never without direct work.
		for seen, deadline := map[string]bool{}, time.Now().Add(patience); !seen["queued"] || !seen["task"]; {
			require.True(t, time.Now().Before(deadline), "only these have run: %v", seen)
			l.dropFrames()
			if name := running.name(); name != "queued" && name != "task" {
				l.send("more")
				require.NoError(t, l.conn.NATS.Flush())
			}
			running.echo()
			running = receive(t, h.handed)[0]
			seen[running.name()] = true
		}
		running.echo()
		h.run("more")
		l.requireTaskEchoes(id, "task")
	})
}

func TestAWithdrawnRequestNeverRuns(t *testing.T) {
	bothWays(t, func(_ *testing.T, l *lane) {
		target, h := l.target(1)
		l.open(patience, target, h)
		held, _ := l.hold(h, 1)
		left := l.send("left")
		l.await(func() bool { return room(l.theirs).Held == 2 || l.queued() > 0 && room(l.theirs).Free == 0 })
		left.Close(false)
		l.await(func() bool { return room(l.theirs).Held == 1 })
		l.awaitBacklog(0)
		held.echo()
		l.send("next")
		h.run("next")
		l.requireEchoes("held", "next")
	})
}

func TestAWithdrawalStopsAJobThatCanBeStopped(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lane) {
		target, h := l.admitting(4)
		l.open(patience, target, h)
		held, delivery := l.hold(h, 0)
		delivery.Close(false)
		receive(t, held.Context.Done())
	}, func(v *spec.Version) { v.Runtime = spec.RuntimeEnsemble })
}

func TestDirectWorkThatOutlastsTheDrainGoesToAnotherReplica(t *testing.T) {
	bothWays(t, func(_ *testing.T, l *lane) {
		target, h := l.target(1)
		r := l.open(0, target, h)
		l.hold(h, 0)
		r.stop()
		other, h2 := l.target(1)
		l.start(patience, other)
		h2.run("held")
		l.requireEchoes("held")
	})
}

func TestAReplicaThatFailsEverythingHasNoRoom(t *testing.T) {
	l := newLane(t, true)
	target, h := l.target(1)
	l.open(patience, target, h)
	for range 5 {
		l.send("bad")
		h.next("bad")[0].end(infer.Reply{Err: infer.Errorf(infer.ModelFailed, "broken"), Final: true})
		l.requireFailure("bad", infer.ModelFailed)
	}
	require.Zero(t, room(l.own).Free)
}

func TestSomeModelsKeepToTheQueue(t *testing.T) {
	t.Parallel()
	t.Run("ordered", func(t *testing.T) { requireQueueOnly(t, func(v *spec.Version) { v.Ordered = true }) })
	t.Run("streaming", func(t *testing.T) { requireQueueOnly(t, streaming) })
	t.Run("tightly bounded", func(t *testing.T) { requireQueueOnly(t, func(v *spec.Version) { v.Queue.MaxRequests = 7 }) })
}

func requireQueueOnly(t *testing.T, change func(*spec.Version)) {
	l := newLane(t, true, change)
	target, h := l.target(1)
	l.startIn(l.own, patience, target)
	for range 3 {
		l.send("one")
		h.run("one")
		l.requireEchoes("one")
	}
	require.EqualValues(t, 3, l.queued())
}

func TestABusyReplicaInTheProcessHidesNoIdleOneElsewhere(t *testing.T) {
	l := newLane(t, true)
	target, h := l.admitting(16)
	l.open(patience, target, h)
	held, _ := l.hold(h, 8)
	other, h2 := l.admitting(16)
	l.startIn(direct.NewProcess(), patience, other)
	for range 2 { // The caller has read the first grant by the time of the second.
		_, err := l.grants.NextMsg(patience)
		require.NoError(t, err)
	}
	before := l.queued()
	l.send("next")
	h2.run("next")
	require.Equal(t, before, l.queued())
	held.echo()
	l.requireEchoes("next", "held")
}

func TestALongRunIsNotTakenForALoss(t *testing.T) {
	l := newLane(t, false)
	target, h := l.target(1)
	l.open(patience, target, h)
	held, _ := l.hold(h, 0)
	before := l.queued()
	for audits := 0; audits <= int(wire.AckWait/wire.RoomInterval); {
		msg, err := l.grants.NextMsg(patience)
		require.NoError(t, err)
		if strings.Contains(string(msg.Data), `"audit"`) {
			audits++
		}
	}
	require.Equal(t, before, l.queued())
	held.echo()
	l.requireEchoes("held")
}

// The test plays a replica that grants room, swallows a request, and then fails in one of several ways.
func TestARequestThatItsReplicaWillNotAnswerIsQueued(t *testing.T) {
	t.Parallel()
	const token = "faulty"
	type faulty struct {
		*lane
		queries *nats.Subscription
		inbox   string
	}
	for name, fail := range map[string]func(faulty) error{
		"it falls silent":     func(f faulty) error { return f.queries.Unsubscribe() },
		"the message is lost": func(faulty) error { return nil },
		"it says that it is gone": func(f faulty) error {
			return f.conn.NATS.Publish(wire.GrantSubject(f.inbox), fmt.Appendf(nil, `{"replica": %q, "gone": true}`, token))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := faulty{lane: newLane(t, false)}
			requests := make(chan *nats.Msg, 100)
			_, err := f.conn.NATS.ChanSubscribe(wire.DirectSubject(token, 1), requests)
			require.NoError(t, err)
			f.queries, err = f.conn.NATS.Subscribe(wire.RoomSubject(model), func(msg *nats.Msg) {
				query, _ := wire.DecodeRoomQuery(msg.Data) // The test misses what cannot be read.
				grant := wire.Grant{Replica: token, Model: model, Version: 1, Room: wire.Room{Free: 5}}
				if name == "the message is lost" {
					grant.Audit = query.Audit
				}
				body, _ := json.Marshal(grant)
				_ = f.conn.NATS.Publish(wire.GrantSubject(query.Inbox), body)
			})
			require.NoError(t, err)
			target, h := f.target(1)
			f.start(patience, target)
			for f.inbox == "" {
				f.send("lost")
				select {
				case jobs := <-h.handed: // The caller had no grant yet, and used the queue.
					jobs[0].echo()
					f.requireEchoes("lost")
				case msg := <-requests:
					swallowed, err := wire.DecodeEnvelope(msg.Data)
					require.NoError(t, err)
					f.inbox = swallowed.Inbox
				case <-time.After(patience):
					require.FailNow(t, "the request took neither way")
				}
			}
			require.NoError(t, fail(f))
			h.run("lost")
			f.requireEchoes("lost")
		})
	}
}
