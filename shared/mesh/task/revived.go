package task

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// The broker does not note on disk that a record has been replaced. After a crash it drops all but the last record of
// each task, so if the final one has expired by then, an earlier one is revived, and the task would be queued or
// running for good. Such a record is known by its missing entry, which a task keeps until its final record is stored.

// checkUnfinished is for a record that is not final and whose entry was not found. It removes
// a revived one and gives NotFound. Otherwise it returns the record as it is now.
func (s *Store) checkUnfinished(ctx context.Context, record *document) (*document, error) {
	if err := s.confirm(ctx, record.id.model); err != nil {
		return nil, err
	}
	entry, err := s.readEntry(ctx, record.id)
	if err != nil {
		return nil, err
	}
	latest, err := s.readRecord(ctx, record.id)
	if entry != nil || latest == nil || latest.sequence != record.sequence {
		return view{latest, entry}.current(), err
	}
	_ = s.deleteMessage(ctx, wire.RecordsName(record.id.model), record.sequence) // Or the next reader does.
	return nil, notFound(record.ID)
}

// sweepRevived removes the revived records that nobody asks for, soon after the start and after each reconnection, until ctx ends.
func (s *Store) sweepRevived(ctx context.Context) {
	due := time.After(endingAge)
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-s.conn.Reconnected():
		}
		for _, model := range s.catalog.Models() {
			if s.sweepRevivedOf(ctx, model.Name) != nil {
				due = time.After(endingAge)
			}
		}
	}
}

// sweepRevivedOf stops at the first final record, since a revived one is older than all that have not expired.
func (s *Store) sweepRevivedOf(ctx context.Context, model string) error {
	from := uint64(1)
	for range maxExamined {
		msg, err := s.readAt(ctx, wire.RecordsName(model), from, jetstream.WithGetMsgSubject(">"))
		if msg == nil {
			return err
		}
		from = msg.Sequence + 1
		record, err := decodeDocument(msg.Data, msg.Sequence)
		if err != nil || strings.HasPrefix(msg.Subject, wire.KeptSubject(model, "")) {
			continue
		}
		if record.State.Final() {
			break
		}
		if _, err := s.existing(ctx, record.id); err != nil {
			return err
		}
	}
	return nil
}
