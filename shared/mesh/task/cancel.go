package task

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

var (
	errCancelled = infer.Errorf(infer.Cancelled, "the task was cancelled")
	// errWithdrawn's message is stored, and read back by Withdrawn.
	errWithdrawn = infer.Errorf(infer.Cancelled, "its ensemble task no longer needed the step")
)

// Cancel ends a task that is queued or running, and interrupts its run. Cancelling it
// again changes nothing. A task that has succeeded or failed gives a Conflict.
func (s *Store) Cancel(ctx context.Context, taskID string) (Status, error) {
	return s.cancelFor(ctx, taskID, errCancelled)
}

// Withdraw is Cancel for an ensemble task that gives up one of its steps.
func (s *Store) Withdraw(ctx context.Context, taskID string) (Status, error) {
	return s.cancelFor(ctx, taskID, errWithdrawn)
}

// Withdrawn tells a step that its ensemble gave up from one that a user cancelled.
func (s Status) Withdrawn() bool { return s.State == Cancelled && s.Error == errWithdrawn.Message }

func (s *Store) cancelFor(ctx context.Context, taskID string, reason *infer.Error) (Status, error) {
	task, err := parseID(taskID)
	if err != nil {
		return Status{}, err
	}
	for {
		// A caller who leaves must not stop this between two of its writes.
		record, err := s.cancel(context.WithoutCancel(ctx), task, reason)
		if err == nil {
			return record.Status, nil
		}
		if !broker.Outdated(err) || ctx.Err() != nil {
			return Status{}, explain(err)
		}
	}
}

func (s *Store) cancel(ctx context.Context, task id, reason *infer.Error) (*document, error) {
	if err := s.confirm(ctx, task.model); err != nil {
		return nil, err
	}
	// The entry is read first. If it is gone by then, the record that follows is final.
	entry, err := s.readEntry(ctx, task)
	if err != nil {
		return nil, err
	}
	found := view{entry: entry}
	found.record, err = s.readRecord(ctx, task)
	if err == nil && found.record == nil && entry != nil {
		found.record, err = s.checkUnrecorded(ctx, entry)
	}
	if err != nil {
		return nil, err
	}
	record := found.current()
	if record != nil && !record.State.Final() && (entry == nil || entry.Generation < record.Generation) {
		// It was submitted or retried between the two reads, and its entry is needed for the next retry.
		entry, err = s.readEntry(ctx, task)
		if err == nil && entry == nil {
			found.record, err = s.checkUnfinished(ctx, record)
		}
		if err != nil {
			return nil, err
		}
		found.entry = entry
		record = found.current()
	}
	switch {
	case record == nil:
		return nil, notFound(task.String())
	case !record.State.Final():
		record, err = s.writeCancelled(ctx, found, reason)
		if err != nil {
			return nil, err
		}
	case record.State != Cancelled:
		return nil, infer.Errorf(infer.Conflict, "task %s has already %s", task, record.State)
	}
	if record.Owner != "" {
		_ = s.conn.NATS.Publish(wire.OwnerSubject(record.Owner, verbCancel), []byte(record.ID)) // Or its next write fails.
	}
	// The task is cancelled now. A replica that finds its entry finishes whatever fails here.
	if entry != nil {
		s.retire(ctx, entry, record)
	}
	return record, nil
}

// retire takes the entry of a finished task out of the queue without waiting for a replica.
func (s *Store) retire(ctx context.Context, entry, final *document) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	if s.conclude(ctx, final) == nil {
		_ = s.deleteMessage(ctx, wire.StreamName(infer.Tasks, entry.id.model), entry.sequence)
	}
}

func (s *Store) writeCancelled(ctx context.Context, found view, reason *infer.Error) (*document, error) {
	current := found.current()
	v, err := s.versionOf(ctx, current.Status)
	if err != nil {
		return nil, err
	}
	record := current.finished(Cancelled, reason, v.Tasks.Keep)
	record.Claim = ""
	if found.entry != nil {
		if err := s.keepEntry(ctx, found.entry, record); err != nil {
			return nil, err
		}
	}
	var expected uint64
	if found.record != nil {
		expected = found.record.sequence
	}
	if current == found.entry { // An ending needs a record that does not expire.
		queued := current.next(Queued)
		queued.DueAt = current.DueAt
		if err := s.writeRecord(ctx, queued, expected); err != nil {
			return nil, err
		}
		expected = queued.sequence
	}
	return record, s.writeFinal(ctx, record, expected)
}
