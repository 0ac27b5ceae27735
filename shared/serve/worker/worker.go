// Package worker is the one loop that every service uses: it pulls a model's
// queued work, hands it to handlers, and alone settles the messages.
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
)

// errDrained is the cause with which work is cut short at shutdown. Such work goes back to its queue.
var errDrained = infer.Errorf(infer.Unavailable, "the replica is shutting down")

// Config is what a worker needs from its replica.
type Config struct {
	Model string
	Conn  *broker.Conn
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

// Target is a loaded version.
type Target struct {
	Version *spec.Version
	// Handlers has one entry for each slot that may work on the version.
	Handlers []infer.Handler
	// Batch is the batching in effect, or nil if rows are not counted.
	Batch *spec.Batch
	// Admits is set for a handler that answers after Handle has returned, to how many jobs it has at once.
	Admits int
	// AnyRevision is set for a handler that follows a job's pins by itself.
	AnyRevision bool

	users   sync.WaitGroup
	breaker breaker
	// runTime is that of live jobs.
	runTime, taskTime runTime
	appetite          appetite
}

func (t *Target) places() int { return max(t.Admits, len(t.Handlers)) }

// AwaitIdle blocks until a target that is no longer served has ended its last job.
func (t *Target) AwaitIdle() { t.users.Wait() }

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
	// unsettled counts held messages, and the clean-up that follows them.
	unsettled sync.WaitGroup
	signals   *nats.Subscription
	// peers has the subscriptions for stand-ins, of which inbox is this worker's own.
	peers      []*nats.Subscription
	inbox      string
	lastHandle atomic.Uint64
	renewing   sync.WaitGroup
	// answers gathers those to shared messages, by their caller's subject.
	answers *coalesce.Buffer[string, answer]

	mu      sync.Mutex // guards the rest
	targets []*Target
	// standbys are loaded, but run only the jobs that are pinned to them.
	standbys []*Target
	slots    []*slot
	// held says of each message whether it was already held at the last renewal.
	held    map[*queue.Delivery]bool
	lasting int64
	watches map[watchKey]*watch
}

// Start returns a worker that serves nothing yet.
func Start(config Config) *Worker {
	w := &Worker{Config: config, held: map[*queue.Delivery]bool{}, watches: map[watchKey]*watch{}}
	w.answers = coalesce.New(w.sendTogether)
	w.work, w.stopWork = context.WithCancelCause(context.Background())
	w.pulling, w.stopPulling = context.WithCancelCause(context.Background())
	w.storing, w.stopStoring = context.WithCancelCause(context.Background())
	var err error
	if w.signals, err = w.Conn.NATS.Subscribe(wire.SignalSubject(w.Model), w.receiveSignal); err != nil {
		w.Log.Error("cannot hear from callers", "error", err) // Only a closed connection refuses a subscription.
	}
	w.hearPeers()
	context.AfterFunc(w.work, w.wakeSlots)
	w.renewing.Go(w.renewHolds)
	return w
}

// Serve replaces the versions that are served, and their other revisions that stand by
// for pinned jobs. Jobs in progress end on the target they began on.
func (w *Worker) Serve(targets, standbys []*Target) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.targets, w.standbys = targets, standbys
	places := 0
	for _, target := range targets {
		places = max(places, target.places())
		for len(w.slots) < len(target.Handlers) {
			s := newSlot(w, len(w.slots))
			w.slots = append(w.slots, s)
			w.slotsRun.Go(s.run)
		}
	}
	w.Gauges.SetPlaces(places)
	for _, s := range w.slots {
		s.wakeUp()
	}
}

// Stop ends pulling, lets running work finish for DrainTimeout, and hands the rest
// back. It returns when every message is settled. Serve must not be called after it.
func (w *Worker) Stop() {
	w.Serve(nil, nil)
	w.stopPulling(errDrained)
	defer time.AfterFunc(w.DrainTimeout, func() { w.stopWork(errDrained) }).Stop()
	defer time.AfterFunc(w.DrainTimeout+finishGrace, func() { w.stopStoring(errDrained) }).Stop()
	w.slotsRun.Wait()
	w.unsettled.Wait()
	w.answers.Wait()
	w.stopWork(errDrained)
	w.stopStoring(errDrained)
	w.renewing.Wait()
	_ = w.signals.Unsubscribe()
	for _, sub := range w.peers {
		_ = sub.Unsubscribe()
	}
}

func (w *Worker) wakeSlots() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.slots {
		s.wakeUp()
	}
}

func (w *Worker) served() []*Target {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.targets
}

// acquire returns the target on which a slot runs a version now, or nil. The caller ends its use with users.Done.
func (w *Worker) acquire(version, slot int) *Target {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, target := range w.targets {
		if target.Version.Number == version && slot < len(target.Handlers) {
			target.users.Add(1)
			return target
		}
	}
	return nil
}

// hold keeps deliveries from going to another replica until each is released.
func (w *Worker) hold(lane infer.Lane, deliveries []*queue.Delivery) {
	w.unsettled.Add(len(deliveries))
	w.Gauges.Held(lane).Add(int64(len(deliveries)))
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, delivery := range deliveries {
		w.held[delivery] = false
	}
}

// release ends a hold with a verdict, such as Ack.
func (w *Worker) release(lane infer.Lane, delivery *queue.Delivery, verdict func(*queue.Delivery)) {
	w.mu.Lock()
	delete(w.held, delivery)
	w.mu.Unlock()
	verdict(delivery)
	w.Gauges.Held(lane).Add(-1)
	w.unsettled.Done()
}

func (w *Worker) renewHolds() {
	ticker := time.NewTicker(wire.KeepAlive)
	defer ticker.Stop()
	for {
		select {
		case <-w.storing.Done():
			return
		case <-ticker.C:
		}
		// Under the lock, so that no renewal follows a verdict and undoes a postponement.
		w.mu.Lock()
		var lasting int64
		for delivery, renewed := range w.held {
			delivery.KeepAlive()
			if w.held[delivery] = true; renewed {
				lasting++
			}
		}
		w.Gauges.Lasting.Add(lasting - w.lasting)
		w.lasting = lasting
		w.checkWatches()
		w.mu.Unlock()
	}
}
