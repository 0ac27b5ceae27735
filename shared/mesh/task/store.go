package task

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// requestTimeout bounds one exchange with the broker, which may have been killed in the middle of it.
	requestTimeout = 5 * time.Second
	// electionPatience is how long a request waits for a cluster to choose a leader, which takes up to 9 s a round.
	electionPatience = 20 * time.Second
	retryPause       = 200 * time.Millisecond
	// upgradePause leaves what a newer release stored to that release's processes.
	upgradePause = 5 * time.Second
	// announceLinger gathers announcements, and receipts, while tasks finish in a steady flow. Results do not wait for it.
	announceLinger = 40 * time.Millisecond
	// descriptionRoom is left in a message for a task's description, with its error and webhook.
	descriptionRoom = 48 << 10
)

// Store reads and changes tasks. It keeps no task in memory.
type Store struct {
	// Tracer may be set before the store is used.
	Tracer *telemetry.Tracer

	conn     *broker.Conn
	catalog  *registry.Catalog
	log      *slog.Logger
	payloads *payload.Bucket
	reserve  reserve
	ledger   *ledger
	// orphanAge is the constant of that name, which tests shorten.
	orphanAge time.Duration
	// streams holds a handle for each stream name, since making one costs a request.
	streams sync.Map
	// committers holds one for each stream name.
	committers sync.Map
	// admissions holds one for each ensemble.
	admissions sync.Map
	subqueues  subqueues
	// receipts has an element for each receipt that is being stored.
	receipts chan struct{}
}

// NewStore does not touch the broker.
func NewStore(conn *broker.Conn, catalog *registry.Catalog, log *slog.Logger) *Store {
	s := &Store{
		conn: conn, catalog: catalog, log: log,
		payloads: payload.NewBucket(conn, wire.TaskPayloadsBucket()), reserve: reserve{js: conn.JS}, orphanAge: orphanAge,
		receipts: make(chan struct{}, maxPendingReceipts),
	}
	s.ledger = newLedger(s.takeCensus)
	return s
}

// view is all that is stored about one task. Either part may be nil.
type view struct{ record, entry *document }

// current returns the part that speaks for the task, or nil.
func (v view) current() *document {
	if v.record == nil || v.entry != nil && v.entry.Generation > v.record.Generation {
		return v.entry
	}
	return v.record
}

// existing returns what speaks for a task, or nil if there is none or it has expired.
func (s *Store) existing(ctx context.Context, task id) (*document, error) {
	found, err := s.load(ctx, task)
	if infer.HasCode(err, infer.NotFound) {
		return nil, nil
	}
	return found, err
}

// load reads the entry only if that may outrank the record, as it does once a failed or cancelled
// task is retried, or if the record may have been revived.
func (s *Store) load(ctx context.Context, task id) (*document, error) {
	record, err := s.readRecord(ctx, task)
	doubtful := record != nil && !record.State.Final() && record.mayHaveExpired(shortestKeep)
	if err != nil || record != nil && !record.State.retryable() && !doubtful {
		return record, err
	}
	entry, err := s.readEntry(ctx, task)
	switch {
	case err != nil:
	case entry == nil && doubtful:
		return s.checkUnfinished(ctx, record)
	case entry == nil: // Between the two reads, the task may have finished and left the queue.
		record, err = s.readRecord(ctx, task)
	case record == nil:
		record, err = s.checkUnrecorded(ctx, entry)
	}
	if err != nil {
		return nil, err
	}
	return view{record, entry}.current(), nil
}

func (s *Store) readRecord(ctx context.Context, task id) (*document, error) {
	return s.readLast(ctx, wire.RecordsName(task.model), wire.RecordSubject(task.model, task.token))
}

func (s *Store) readEntry(ctx context.Context, task id) (*document, error) {
	return s.readLast(ctx, wire.StreamName(infer.Tasks, task.model), wire.EntrySubject(task.model, wire.Any, task.token, wire.Any))
}

func (s *Store) readLast(ctx context.Context, stream, subject string) (*document, error) {
	msg, err := s.read(ctx, stream, func(ctx context.Context, handle jetstream.Stream) (*jetstream.RawStreamMsg, error) {
		return handle.GetLastMsgForSubject(ctx, subject)
	})
	if msg == nil {
		return nil, err
	}
	return decodeDocument(msg.Data, msg.Sequence)
}

// read gives nil for a message, or a whole stream, that does not exist. These streams
// allow no direct gets, so the answer comes from a leader, though perhaps from one that is cut off: see confirm.
func (s *Store) read(ctx context.Context, stream string, get func(context.Context, jetstream.Stream) (*jetstream.RawStreamMsg, error)) (*jetstream.RawStreamMsg, error) {
	var msg *jetstream.RawStreamMsg
	err := s.throughElections(ctx, func() error {
		return s.conn.Exchange(ctx, stream, requestTimeout, func(ctx context.Context) error {
			handle, err := s.stream(ctx, stream)
			if err == nil {
				msg, err = get(ctx, handle)
			}
			return err
		})
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	return msg, err
}

func (s *Store) stream(ctx context.Context, name string) (jetstream.Stream, error) {
	if handle, ok := s.streams.Load(name); ok {
		return handle.(jetstream.Stream), nil
	}
	handle, err := s.conn.JS.Stream(ctx, name)
	if err == nil {
		s.streams.Store(name, handle)
	}
	return handle, err
}

// message makes a message with headers, given as pairs of name and value.
func message(subject string, body []byte, headers ...string) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: body, Header: nats.Header{}}
	for pair := range slices.Chunk(headers, 2) {
		msg.Header.Set(pair[0], pair[1])
	}
	return msg
}

func (s *Store) committer(stream string) *committer {
	c, ok := s.committers.Load(stream)
	if !ok {
		fresh := &committer{conn: s.conn, stream: stream}
		if stream == wire.DoneStream || stream == wire.ReceiptsStream {
			fresh.linger = announceLinger
		}
		c, _ = s.committers.LoadOrStore(stream, fresh)
	}
	return c.(*committer)
}

// publish stores one message of a model's, and has missing streams restored for the next try.
func (s *Store) publish(ctx context.Context, stream, model string, msg *nats.Msg) (sequence uint64, err error) {
	err = s.throughElections(ctx, func() error {
		err := s.conn.Exchange(ctx, stream, requestTimeout, func(ctx context.Context) (err error) {
			sequence, err = s.committer(stream).publish(ctx, msg)
			return err
		})
		if !errors.Is(err, jetstream.ErrNoStreamResponse) {
			return err
		}
		if _, unknown := s.catalog.Model(ctx, model); infer.HasCode(unknown, infer.NotFound) {
			return infer.Errorf(infer.NotFound, "model %q has been removed", model)
		}
		_ = s.catalog.RestoreQueues(model) // The next try shows how that went.
		return err
	})
	return sequence, err
}

// advance is publish for a task that is already accepted, which may use the reserve.
func (s *Store) advance(ctx context.Context, stream, model string, msg *nats.Msg) (uint64, error) {
	for {
		sequence, err := s.publish(ctx, stream, model, msg)
		if !broker.Full(err) || broker.StreamFull(err) || !s.reserve.spend(ctx) {
			return sequence, err
		}
	}
}

// writeRecord stores record if the stored one still has the sequence number expected, where 0 means none.
func (s *Store) writeRecord(ctx context.Context, record *document, expected uint64) error {
	body, err := record.encode()
	if err != nil {
		return err
	}
	msg := message(wire.RecordSubject(record.id.model, record.id.token), body, jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(expected, 10))
	if record.State.Final() {
		msg.Header.Set(jetstream.MsgTTLHeader, record.ExpiresAt.Sub(record.FinishedAt).String())
	}
	record.sequence, err = s.advance(ctx, wire.RecordsName(record.id.model), record.id.model, msg)
	return err
}

// keepEntry saves a task's input for a retry. It comes before the final record, and outlives it a little.
func (s *Store) keepEntry(ctx context.Context, entry, final *document) error {
	body, err := entry.encode()
	if err == nil {
		life := final.ExpiresAt.Sub(final.FinishedAt) + time.Second
		_, err = s.advance(ctx, wire.RecordsName(entry.id.model), entry.id.model,
			message(wire.KeptSubject(entry.id.model, entry.id.token), body, jetstream.MsgTTLHeader, life.String()))
	}
	return err
}

// persist repeats a step while it fails in a way that time may heal, until ctx ends.
func persist(ctx context.Context, healable func(error) bool, step func() error) error {
	for {
		if err := step(); err == nil || !healable(err) || broker.Sleep(ctx, retryPause) != nil {
			return err
		}
	}
}

// throughElections repeats a step while a cluster is between leaders, so that its callers notice only a pause. The
// step may have taken effect before. A single server that is away may stay so, and its callers are told at once.
func (s *Store) throughElections(ctx context.Context, step func() error) error {
	if !s.conn.Clustered() {
		return step()
	}
	return persist(ctx, transientFor(electionPatience), step)
}

func transientFor(patience time.Duration) func(error) bool {
	giveUp := time.Now().Add(patience)
	return func(err error) bool { return broker.Transient(err) && time.Now().Before(giveUp) }
}

// awayOrFull is for writes that an accepted task depends on, which wait for room too.
func awayOrFull(err error) bool {
	return broker.Transient(err) || broker.Full(err) || infer.HasCode(err, infer.QueueFull) || infer.HasCode(err, infer.Unavailable)
}

// explain is broker.Explain for an error that may have its code already.
func explain(err error) error {
	if _, coded := errors.AsType[*infer.Error](err); coded || err == nil {
		return err
	}
	return broker.Explain(err)
}
