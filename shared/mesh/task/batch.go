package task

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A line of a batch is a task that no caller waits for. So it is neither announced nor retried in bulk, as an ensemble's
// step is not. Unlike a step it keeps to its model's share of the storage. Its result stays until its batch has copied
// and discarded it, whatever the model's tasks.keep.

// part reports whether the task belongs to an ensemble task or a batch, which collects its result.
func (s Status) part() bool { return s.Parent != "" || s.Batch != "" }

// IDOf is the id of the task that a Submission makes of an Origin, if it has no Key and no Parent.
func IDOf(model, origin string) string { return newID(model, origin).String() }

// Discard has a finished task expire now. What it misses expires in time.
func (t Task) Discard(ctx context.Context) { t.store.discard(ctx, t.document) }

// Bare is the task without the memory of its result. It can still be discarded.
func (t Task) Bare() Task {
	record := *t.document
	record.content = nil
	t.document = &record
	return t
}

func (s *Store) discard(ctx context.Context, final *document) {
	stream := wire.RecordsName(final.id.model)
	if s.deleteMessage(ctx, stream, final.sequence) != nil {
		return // It may have been retried.
	}
	s.payloads.DeleteTensors(ctx, final.Result)
	s.payloads.DeleteTensors(ctx, final.Input)
	if !final.State.retryable() {
		return
	}
	if kept, _ := s.readLast(ctx, stream, wire.KeptSubject(final.id.model, final.id.token)); kept != nil {
		_ = s.deleteMessage(ctx, stream, kept.sequence)
	}
}
