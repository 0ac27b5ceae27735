package worker

import (
	"context"
	"sync/atomic"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/task"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// peekSize is how many tasks HasWork looks at in one pull.
const peekSize = 32

// HasWork reports whether a version that is not being served has live requests, or tasks that are due.
// JetStream's counts cannot tell those from delayed tasks, so it looks at what a pull would bring.
func (w *Worker) HasWork(ctx context.Context, v *spec.Version) bool {
	for {
		if live, _ := queue.Backlog(ctx, w.Conn.JS, infer.Live, v); live > 0 {
			return true
		}
		if tasks, _ := queue.Backlog(ctx, w.Conn.JS, infer.Tasks, v); tasks == 0 {
			return false
		}
		if seen, due := w.peekTasks(ctx, v); due || seen == 0 {
			return due
		}
	}
}

// peekTasks hands back the tasks that could run, and settles the others as a slot would.
func (w *Worker) peekTasks(ctx context.Context, v *spec.Version) (seen int, due bool) {
	pulled := make(chan []*queue.Delivery, 1)
	puller, err := queue.NewPuller(w.Conn, queue.LaneSource(infer.Tasks, v), func(got []*queue.Delivery) { pulled <- got }, w.RestoreQueues)
	if err != nil {
		return 0, false
	}
	defer puller.Close()
	puller.Open(queue.Poll(peekSize))
	deliveries := <-pulled
	var runnable atomic.Bool
	verdicts := make([]task.Verdict, len(deliveries))
	inParallel(len(deliveries), func(i int) {
		// As a redelivery, so that a task that was cancelled meanwhile does not count.
		offer, verdict := w.Claimer.Inspect(ctx, v, deliveries[i].Data, true)
		if verdicts[i] = verdict; offer != nil {
			runnable.Store(true)
		}
	})
	for i, delivery := range deliveries { // In order, since that is how they come again.
		switch verdict := verdicts[i]; {
		case verdict.Finished:
			delivery.Ack()
		case verdict.Delay > 0:
			delivery.Postpone(verdict.Delay)
		case !verdict.Elsewhere:
			delivery.HandBack()
		}
	}
	return len(deliveries), runnable.Load()
}

// Interrupt ends the streams that run on a target that is no longer served, and the sequences with the given ids.
func (w *Worker) Interrupt(target *Target, sequences []string, cause error) {
	for _, id := range sequences {
		_ = w.Conn.NATS.Publish(wire.SequenceSubject(w.Model, id), nil) // As a caller ends one.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watch := range w.watches {
		if watch.version == target.Version && watch.version.Streaming {
			watch.cancel(cause)
		}
	}
}
