package worker

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// HasWork reports whether a version that is not being served has live requests, or tasks that are due.
func (w *Worker) HasWork(ctx context.Context, v *spec.Version) bool {
	live, _ := queue.Backlog(ctx, w.Conn.JS, infer.Live, v)
	return live > 0 || w.Claimer.AnyDue(ctx, v)
}

// Interrupt ends the streams that run on a target that is no longer served, and the sequences with the given keys.
func (w *Worker) Interrupt(target *Target, sequences []string, cause error) {
	for _, key := range sequences {
		_ = w.Conn.NATS.Publish(wire.SequenceSubject(w.Model, key), nil) // As a caller ends one.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watch := range w.watches {
		if watch.target.Load() == target && watch.version.Streaming {
			watch.cancel(cause)
		}
	}
}
