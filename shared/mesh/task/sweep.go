package task

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// endingAge is how long an ending is left alone. By then its entry has nearly always been
	// acknowledged, and no broker that was cut off before the entry was stored still answers.
	endingAge = 30 * time.Second
	// sweepWidth is how many endings are looked at together.
	sweepWidth = 128
)

// sweepEndings deletes the endings that are no longer needed, until ctx ends. Every process sweeps, at random intervals.
func (s *Store) sweepEndings(ctx context.Context) {
	for broker.Sleep(ctx, endingAge/2+rand.N(endingAge)) == nil {
		if err := s.sweepEndingsBefore(ctx, time.Now().Add(-endingAge)); err != nil {
			s.log.Debug("cannot sweep the endings of tasks", "error", err)
		}
	}
}

// sweepEndingsBefore cuts off the front of the stream, which costs the broker far less than
// deleting each message. It does that only for what lies behind an ending that has to stay.
func (s *Store) sweepEndingsBefore(ctx context.Context, before time.Time) error {
	for from, blocked := uint64(1), false; ; {
		endings, err := s.examineEndings(ctx, from, before)
		if len(endings) == 0 {
			return err
		}
		var front uint64
		for _, ending := range endings {
			from = ending.sequence + 1
			switch {
			case ending.needed:
				blocked = true
			case blocked:
				_ = s.deleteMessage(ctx, wire.EndingsStream, ending.sequence) // Or the next sweep does.
			default:
				front = from
			}
		}
		if front == 0 {
			continue
		}
		handle, err := s.stream(ctx, wire.EndingsStream)
		if err == nil {
			err = handle.Purge(ctx, jetstream.WithPurgeSequence(front))
		}
		if err != nil {
			return err
		}
	}
}

type examined struct {
	sequence uint64
	needed   bool
}

// examineEndings returns the next endings from a sequence number on, up to the first that is not older than before.
func (s *Store) examineEndings(ctx context.Context, from uint64, before time.Time) ([]examined, error) {
	first, err := s.readAt(ctx, wire.EndingsStream, from, jetstream.WithGetMsgSubject(">"))
	if first == nil || !first.Time.Before(before) {
		return nil, err
	}
	var messages [sweepWidth]*jetstream.RawStreamMsg
	var needed [sweepWidth]bool
	var reading errgroup.Group
	for i := range messages {
		reading.Go(func() (err error) {
			messages[i], err = s.readAt(ctx, wire.EndingsStream, first.Sequence+uint64(i))
			needed[i] = messages[i] != nil && messages[i].Time.Before(before) && s.needsEnding(ctx, messages[i])
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	var endings []examined
	for i, msg := range messages {
		if msg == nil {
			continue
		}
		if !msg.Time.Before(before) {
			break
		}
		endings = append(endings, examined{msg.Sequence, needed[i]})
	}
	return endings, nil
}

// needsEnding reports whether anything could still bring the task back, and says yes in doubt. It removes the entry
// of a finished task on the way, so that none waits for a replica.
func (s *Store) needsEnding(ctx context.Context, msg *jetstream.RawStreamMsg) bool {
	ending, err := decodeDocument(msg.Data, 0)
	if err != nil {
		return errors.Is(err, wire.ErrNewerFormat)
	}
	if ending.Enqueued != 0 {
		if source, err := s.readAt(ctx, wire.IntakeName(ending.id.model), ending.Enqueued); source != nil || err != nil {
			return true
		}
	}
	entry, err := s.storedEntry(ctx, ending)
	if entry == nil {
		return err != nil
	}
	if record, _ := s.recordOf(ctx, entry); record != nil && record.Generation == entry.Generation && record.State.Final() {
		_ = s.removeEntry(ctx, record)
	}
	entry, err = s.storedEntry(ctx, ending)
	return entry != nil || err != nil
}

func (s *Store) readAt(ctx context.Context, stream string, sequence uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return s.read(ctx, stream, func(ctx context.Context, handle jetstream.Stream) (*jetstream.RawStreamMsg, error) {
		return handle.GetMsg(ctx, sequence, options...)
	})
}
