package task

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A final record expires, and an entry without a record stands for a task that is queued. The two are in different
// streams, so no one write can store the record and remove the entry. If a process is killed in between, and none
// sees the entry for tasks.keep, the entry alone would bring the task back.
//
// So each final record is preceded by an ending, which is its tombstone: a copy without the result, which does not
// expire, and is deleted only once the entry is gone. An ending by itself proves nothing, since its writer may be
// killed or lose to another. But it is only written over a record that is not final, which never expires and can
// only be replaced. An ending and no record therefore mean that there was a final record, and that it has expired.

// shortestKeep is the least that tasks.keep can be.
const shortestKeep = time.Second

// mayHaveExpired reports whether a task is old enough for that. Half of the time allows for clocks that differ.
func (d *document) mayHaveExpired(keep time.Duration) bool { return time.Since(d.SubmittedAt) > keep/2 }

// sameTask tells a task from another that had the same key, and so the same id, before or after it.
func (d *document) sameTask(other *document) bool {
	return other != nil && other.SubmittedAt.Equal(d.SubmittedAt)
}

func (d *document) endingSubject() string {
	return wire.EndingSubject(d.id.model, d.id.token, strconv.Itoa(d.Generation))
}

// writeFinal stores a final record in place of one that is not final, and has the sequence number expected. It may be repeated.
func (s *Store) writeFinal(ctx context.Context, final *document, expected uint64) error {
	if final.ending == 0 {
		ending := *final
		ending.content = nil
		body, err := ending.encode()
		if err == nil {
			final.ending, err = s.advance(ctx, wire.EndingsStream, final.id.model, message(final.endingSubject(), body))
		}
		if err != nil {
			return err
		}
	}
	err := s.writeRecord(ctx, final, expected)
	if broker.Outdated(err) {
		s.retractEnding(ctx, final)
	}
	return err
}

// retractEnding deletes the ending of a record that has lost to another, so that it is never announced
// in that one's place. A write whose answer was lost is refused in the same way, and keeps its ending.
func (s *Store) retractEnding(ctx context.Context, final *document) {
	stored, err := s.confirmedRecord(ctx, final.id)
	if err != nil || final.mayBe(stored) {
		return
	}
	_ = s.deleteMessage(ctx, wire.EndingsStream, final.ending) // Or it goes with the entry.
	final.ending = 0
}

// mayBe reports whether a final record can be the one that is stored. If none is, a record has expired, which is another's unless this one's time is up too.
func (d *document) mayBe(stored *document) bool {
	if stored == nil {
		return !time.Now().Before(d.ExpiresAt)
	}
	return stored.FinishedAt.Equal(d.FinishedAt) && stored.State == d.State
}

// recordOf returns an entry's record, or nil if the task has none yet. It gives NotFound if the task has expired.
func (s *Store) recordOf(ctx context.Context, entry *document) (*document, error) {
	record, err := s.readRecord(ctx, entry.id)
	if record != nil || err != nil {
		return record, err
	}
	return s.checkUnrecorded(ctx, entry)
}

// checkUnrecorded is for an entry whose record was not found. If the task has finished and expired, it removes the
// entry and gives NotFound. Otherwise it returns the record, should there be one by now.
func (s *Store) checkUnrecorded(ctx context.Context, entry *document) (*document, error) {
	if !entry.mayHaveExpired(shortestKeep) {
		return nil, nil
	}
	ending, err := s.readLast(ctx, wire.EndingsStream, entry.endingSubject())
	if !entry.sameTask(ending) {
		return nil, err
	}
	record, err := s.confirmedRecord(ctx, entry.id)
	if err != nil || record != nil {
		return record, err
	}
	if err := s.removeEntry(ctx, ending); err != nil {
		return nil, err
	}
	return nil, notFound(entry.ID)
}

// storedEntry returns the queue entry that a document is, or belongs to, or nil if that is gone.
func (s *Store) storedEntry(ctx context.Context, d *document) (*document, error) {
	entry, err := s.readLast(ctx, wire.StreamName(infer.Tasks, d.id.model), d.entrySubject())
	if !d.sameTask(entry) {
		return nil, err
	}
	return entry, nil
}

// removeEntry does what the writer of a final record may have left undone.
func (s *Store) removeEntry(ctx context.Context, final *document) error {
	entry, err := s.storedEntry(ctx, final)
	if entry == nil {
		return err
	}
	if err := s.conclude(ctx, final); err != nil {
		return err
	}
	err = s.deleteMessage(ctx, wire.StreamName(infer.Tasks, entry.id.model), entry.sequence)
	if !errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
		return err
	}
	// Another process may have been first. The library keeps only the text of the broker's reason.
	if entry, unread := s.storedEntry(ctx, final); entry == nil {
		return unread
	}
	return infer.Errorf(infer.Unavailable, "task %s has expired, and cannot be removed yet", final.ID)
}

func (s *Store) deleteMessage(ctx context.Context, stream string, sequence uint64) error {
	return s.conn.Exchange(ctx, stream, requestTimeout, func(ctx context.Context) error {
		handle, err := s.stream(ctx, stream)
		if err != nil {
			return err
		}
		return handle.DeleteMsg(ctx, sequence)
	})
}
