package task

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A receipt says that a result has been handed to a caller. It is an empty message in a stream of its own, so
// the final record is never written again, and it expires with the result. Receipts are written after the
// answer and nobody waits for them. One that is lost makes a result count as uncollected, which is the safe side.
const (
	// maxPendingReceipts bounds those that one process has yet to store. Further ones are dropped.
	maxPendingReceipts = 4096
	// receiptLag is how long a receipt may take to follow its answer on a busy broker.
	receiptLag = 500 * time.Millisecond
	// scanBatch records of the largest size fit in what a broker buffers for one client.
	scanBatch = 32
)

// receiptSubject has the time of the task's end, since a key that is used again gives the same id.
func (d *document) receiptSubject() string {
	return wire.ReceiptSubject(d.id.model, d.id.token, strconv.FormatInt(d.FinishedAt.UnixMicro(), 10))
}

// Collected notes that the result of a task that succeeded has been handed to a caller. It does not block.
func (t Task) Collected() {
	s := t.store
	select {
	case s.receipts <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-s.receipts }()
		if err := s.writeReceipt(t.document); err != nil {
			s.log.Debug("cannot note that a result was collected", "task", t.ID, "error", err)
		}
	}()
}

func (s *Store) writeReceipt(record *document) error {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	life := max(time.Until(record.ExpiresAt), 0).Truncate(time.Second) + time.Second
	// The first try has the stream created if it is missing.
	missing := func(err error) bool { return errors.Is(err, jetstream.ErrNoStreamResponse) }
	return persist(ctx, missing, func() error {
		_, err := s.publish(ctx, wire.ReceiptsStream, record.Model, message(record.receiptSubject(), nil, jetstream.MsgTTLHeader, life.String()))
		return err
	})
}

// FlushReceipts gives the receipts that are under way a moment to be stored. A process calls it before it closes its connection.
func (s *Store) FlushReceipts() {
	const interval = 2 * time.Millisecond
	for giveUp := time.Now().Add(2 * receiptLag); len(s.receipts) > 0 && time.Now().Before(giveUp); {
		time.Sleep(interval)
	}
}

// Uncollected counts a model's tasks that have succeeded and whose results no caller has fetched, and gives the
// id of the oldest. It leaves out the steps of ensemble tasks and the lines of batches, which no caller expects.
// It reads all of the model's records.
func Uncollected(ctx context.Context, js jetstream.JetStream, model string) (count int, oldest string, err error) {
	type result struct {
		id       string
		finished time.Time
	}
	waiting := map[string]result{}
	err = scan(ctx, js, wire.RecordsName(model), wire.RecordSubject(model, wire.Any), func(msg jetstream.Msg) error {
		record, err := decodeDocument(msg.Data(), 0)
		if err == nil && record.State == Succeeded && !record.part() {
			waiting[record.receiptSubject()] = result{record.ID, record.FinishedAt}
		}
		return err
	})
	for _, pause := range []time.Duration{0, receiptLag} {
		if err != nil || len(waiting) == 0 {
			break
		}
		if err := broker.Sleep(ctx, pause); err != nil {
			return 0, "", err
		}
		err = scan(ctx, js, wire.ReceiptsStream, wire.ReceiptSubject(model, wire.Any, wire.Any), func(msg jetstream.Msg) error {
			delete(waiting, msg.Subject())
			return nil
		})
	}
	if err != nil {
		return 0, "", fmt.Errorf("looking for uncollected results of model %q: %w", model, err)
	}
	if len(waiting) == 0 {
		return 0, "", nil
	}
	first := slices.MinFunc(slices.Collect(maps.Values(waiting)), func(a, b result) int { return a.finished.Compare(b.finished) })
	return len(waiting), first.id, nil
}

// scan passes every matching message of a stream to take, or fails. A stream that does not exist has none.
func scan(ctx context.Context, js jetstream.JetStream, stream, filter string, take func(jetstream.Msg) error) error {
	consumer, err := broker.MakeConsumer(ctx, js, stream, jetstream.ConsumerConfig{
		FilterSubject: filter, AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: time.Minute,
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer js.DeleteConsumer(ctx, stream, consumer.CachedInfo().Name) //nolint:errcheck // It also expires by itself.
	for received := uint64(0); ctx.Err() == nil; {
		batch, err := consumer.FetchNoWait(scanBatch)
		if err != nil {
			return err
		}
		before := received
		for msg := range batch.Messages() {
			received++
			if err := take(msg); err != nil {
				return err
			}
		}
		if err = batch.Error(); errors.Is(err, nats.ErrNoResponders) {
			err = broker.Sleep(ctx, retryPause) // In a cluster, this server may not have heard of the new consumer yet.
		}
		if err != nil {
			return err
		}
		if received-before == scanBatch {
			continue
		}
		info, err := consumer.Info(ctx)
		switch {
		case err != nil:
			return err
		case info.Delivered.Consumer != received:
			return errors.New("messages were lost on the way from the broker; try again")
		case info.NumPending == 0:
			return nil
		}
	}
	return context.Cause(ctx)
}
