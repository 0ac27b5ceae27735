// Package worker is the one loop that every service uses: it gets a model's work, hands it to handlers, and alone
// settles the messages.
//
// Each instance of the model has a slot (slot.go), which is the dispatcher, and a source, which gets its work from the queues
// (pull.go) and from the direct lane (directsource.go). The source makes jobs of live messages (live.go) and of tasks
// (tasks.go). The slot gives them to the handler of the right Target, and each reply goes back through the job's
// origin (job.go), which settles the message after the last. A quick model gets its next batch while it runs (overlap.go).
//
// # Lock order
//
// The package has five locks: Worker.mu, sequences.mu, turns.mu, directLane.mu and breaker.mu. Only the last two are ever held
// together, in that order, and none is held while a handler is called, a reply is delivered, or the broker is waited for.
// So a handler may emit from any goroutine. A reply to a caller in this process runs that caller's callback on the
// same stack, which may give any worker a request but never calls a handler. Below the five come only locks that never
// call back: those of the gauges, the logger, contexts, and the NATS connection while it buffers a publish.
// A queue.Puller calls its feed with no lock held.
// All else belongs to one slot's goroutine or is atomic, as its comment says.
package worker

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/coalesce"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// errDrained is the cause with which work is cut short at shutdown. Such work goes back to its queue.
var errDrained = infer.Errorf(infer.Unavailable, "the replica is shutting down")

// Config is what a worker needs from its replica.
type Config struct {
	Model string
	Conn  *broker.Conn
	// Process is where the worker meets the callers of its own process. Without one, it takes no direct requests at all.
	Process *direct.Process
	// Requests and Replies hold oversized live tensors.
	Requests, Replies *payload.Bucket
	Claimer           *task.Claimer
	Retention         *registry.Retention
	Gauges            *status.Gauges
	Tracer            *telemetry.Tracer
	// RestoreQueues is called when the model's queues seem to be missing.
	RestoreQueues func()
	// DrainTimeout is how long Stop lets running work go on.
	DrainTimeout time.Duration
	Log          *slog.Logger
}

// Worker serves the versions of one model.
type Worker struct {
	Config
	// These end one after another when the worker stops: pulling at once, the jobs'
	// work after DrainTimeout, and the storing of tasks' outcomes after finishGrace more.
	pulling, work, storing             context.Context
	stopPulling, stopWork, stopStoring context.CancelCauseFunc
	// finishing counts the tasks whose outcome is being stored.
	finishing atomic.Int64
	slotsRun  sync.WaitGroup
	// unsettled counts the unacked messages, the clean-up that follows them, and the direct requests.
	unsettled sync.WaitGroup
	subs      []*nats.Subscription
	// inbox is where other replicas answer this one's calls for a stand-in.
	inbox      string
	lastHandle atomic.Uint64
	renewing   sync.WaitGroup
	direct     *directLane
	roster     *queue.Roster
	// answers gathers the answers to requests that ran together, by their caller's subject.
	answers *coalesce.Buffer[string, answer]

	mu      sync.Mutex // guards the rest
	targets []*Target
	// standbys are loaded, but run only the jobs that are pinned to them.
	standbys []*Target
	slots    []*slot
	// unacked has the messages that were pulled and are not settled yet, and whether each has been renewed before.
	unacked map[*queue.Delivery]bool
	lasting int64
	watches map[watchKey]*watch
}

// Start returns a worker that serves nothing yet.
func Start(config Config) *Worker {
	w := &Worker{Config: config, unacked: map[*queue.Delivery]bool{}, watches: map[watchKey]*watch{}}
	w.answers = coalesce.New(w.sendBundles)
	w.work, w.stopWork = context.WithCancelCause(context.Background())
	w.pulling, w.stopPulling = context.WithCancelCause(context.Background())
	w.storing, w.stopStoring = context.WithCancelCause(context.Background())
	w.inbox = w.Conn.NATS.NewInbox()
	w.subscribe(wire.SignalSubject(w.Model), w.receiveSignal)
	w.subscribe(wire.StandInSubject(w.Model), w.receiveStandIn)
	w.subscribe(w.inbox, w.receiveStandIn)
	w.roster = queue.NewRoster(w.Conn, w.Model, w.Log, w.wakeSlots)
	w.renewing.Go(func() { w.roster.Run(w.pulling) })
	w.direct = newDirectLane(w)
	w.direct.listen()
	context.AfterFunc(w.work, w.wakeSlots)
	w.renewing.Go(w.renewUnacked)
	return w
}

func (w *Worker) subscribe(subject string, receive nats.MsgHandler) {
	sub, err := w.Conn.NATS.Subscribe(subject, receive)
	if err != nil {
		w.Log.Error("cannot hear from callers and other replicas", "error", err) // Only a closed connection refuses a subscription.
		return
	}
	w.subs = append(w.subs, sub)
}

// Serve replaces the versions that are served, and their other revisions that stand by
// for pinned jobs. Jobs in progress end on the target they began on. It must not be called concurrently.
func (w *Worker) Serve(targets, standbys []*Target) {
	slots := w.setTargets(targets, standbys)
	w.direct.serve(targets, slots)
	w.wakeSlots()
}

// setTargets starts the slots that are missing, and returns all.
func (w *Worker) setTargets(targets, standbys []*Target) []*slot {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.targets, w.standbys = targets, standbys
	places := 0
	for _, target := range targets {
		places = max(places, target.Admits, len(target.Handlers))
		for len(w.slots) < len(target.Handlers) {
			s := newSlot(w, len(w.slots))
			w.slots = append(w.slots, s)
			w.slotsRun.Go(s.run)
		}
	}
	w.Gauges.SetPlaces(places)
	return w.slots
}

// Stop ends pulling, lets running work finish for DrainTimeout, and hands the rest
// back. It returns when every message is settled. Serve must not be called after it.
func (w *Worker) Stop() {
	w.Serve(nil, nil)
	w.stopPulling(errDrained)
	w.wakeSlots()
	defer time.AfterFunc(w.DrainTimeout, func() { w.stopWork(errDrained) }).Stop()
	defer time.AfterFunc(w.DrainTimeout+finishGrace, func() { w.stopStoring(errDrained) }).Stop()
	w.slotsRun.Wait()
	w.unsettled.Wait()
	w.answers.Wait()
	w.stopWork(errDrained)
	w.stopStoring(errDrained)
	w.renewing.Wait()
	for _, sub := range w.subs {
		_ = sub.Unsubscribe()
	}
	w.direct.close()
}

// HasWork reports whether a version that is not being served has live requests, or tasks that are due.
func (w *Worker) HasWork(ctx context.Context, v *spec.Version) bool {
	live, _ := queue.Backlog(ctx, w.Conn.JS, infer.Live, v)
	return live > 0 || w.Claimer.AnyDue(ctx, v)
}

func (w *Worker) wakeSlots() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.slots {
		s.wake.notify()
	}
}

func (w *Worker) served() []*Target {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.targets
}

// admit takes charge of the deliveries and returns the jobs in them, which will join the batch that is
// forming. It settles those that need no run, and hands back bundles once room is used up.
func (w *Worker) admit(lane infer.Lane, target *Target, deliveries []*queue.Delivery, forming []*job, room int) []*job {
	w.unsettled.Add(len(deliveries))
	w.Gauges.Unacked(lane).Add(int64(len(deliveries)))
	w.mu.Lock()
	for _, delivery := range deliveries {
		w.unacked[delivery] = false
	}
	w.mu.Unlock()
	if lane == infer.Tasks {
		return w.admitTasks(target, deliveries, forming)
	}
	return w.admitLive(target, deliveries, room)
}

// settle gives an admitted message its verdict, such as Ack.
func (w *Worker) settle(lane infer.Lane, delivery *queue.Delivery, verdict func(*queue.Delivery)) {
	w.mu.Lock()
	delete(w.unacked, delivery)
	w.mu.Unlock()
	verdict(delivery)
	w.Gauges.Unacked(lane).Add(-1)
	w.unsettled.Done()
}

// renewUnacked keeps the broker from giving unacked messages to another replica, however long their jobs take.
func (w *Worker) renewUnacked() {
	// The workers of a process tick together, which wakes it once and not once for each model.
	ticker := time.NewTicker(queue.UntilMultiple(wire.KeepAlive))
	defer ticker.Stop()
	for aligned := false; ; aligned = true {
		select {
		case <-w.storing.Done():
			return
		case <-ticker.C:
		}
		if !aligned {
			ticker.Reset(wire.KeepAlive)
		}
		lasting := w.direct.lasting()
		// Under the lock, so that no renewal follows a verdict and undoes a postponement.
		w.mu.Lock()
		for delivery, renewed := range w.unacked {
			delivery.KeepAlive()
			w.unacked[delivery] = true
			if renewed {
				lasting++
			}
		}
		w.Gauges.Lasting.Add(lasting - w.lasting)
		w.lasting = lasting
		w.mu.Unlock()
		w.checkWatches()
	}
}
