// Package batches keeps the files and batches of OpenAI's API, all in one stream.
//
// A file is content, in numbered chunks, and a description that is written after the last of them. A batch is a record
// that says which of its lines have been answered, and how many chunks its outputs have. Whoever runs a batch writes
// chunks and then the record, each on the condition that the record is still the one that it wrote last (claim.go).
// So a line and its answer count together or not at all, whoever is killed or frozen.
//
// Content stays for as long as a file or an unfinished batch refers to it (sweep.go). room.go bounds it all.
package batches

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// requestTimeout bounds one exchange with the broker.
	requestTimeout = 5 * time.Second
	// A request waits restartPatience for a single broker that is away, and electionPatience for a cluster to choose a leader.
	restartPatience, electionPatience = 5 * time.Second, 20 * time.Second
	retryPause                        = 200 * time.Millisecond

	// format is that of the descriptions and records which this release writes.
	format = 1
	// nobody is the owner's token where there are no keys. No key has that name.
	nobody = "_"
)

// Store reads and changes files and batches. It keeps none of them in memory.
type Store struct {
	conn *broker.Conn
	// handle is kept once the stream has been found, since making one costs a request.
	handle atomic.Pointer[jetstream.Stream]
}

// NewStore does not touch the broker.
func NewStore(conn *broker.Conn) *Store { return &Store{conn: conn} }

// Viewer is the name of the only key whose files and batches a caller may see. An empty one sees all.
type Viewer string

func (v Viewer) token() string {
	if v == "" {
		return wire.Any
	}
	return string(v)
}

func ownerToken(owner string) string {
	if owner == "" {
		return nobody
	}
	return owner
}

// A token is the time in microseconds and 72 random bits, in hexadecimal. Ids end in one, and so sort by age.
const timeDigits, tokenDigits = 14, 32

func newToken(now time.Time) string {
	random := make([]byte, (tokenDigits-timeDigits)/2)
	_, _ = rand.Read(random) // It never fails.
	return fmt.Sprintf("%0*x%x", timeDigits, now.UnixMicro(), random)
}

// tokenTime takes anything that begins with a token.
func tokenTime(token string) time.Time {
	micros, _ := strconv.ParseInt(token[:min(len(token), timeDigits)], 16, 64)
	return time.UnixMicro(micros)
}

// isID keeps a caller's text out of subjects.
func isID(id, prefix string) bool {
	token, ok := strings.CutPrefix(id, prefix)
	return ok && len(token) == tokenDigits && strings.Trim(token, "0123456789abcdef") == ""
}

func unixToken(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

// passed reports whether the time in a token is not after now.
func passed(token string, now time.Time) bool {
	seconds, _ := strconv.ParseInt(token, 10, 64)
	return seconds <= now.Unix()
}

// exchange repeats a request while the broker is away for a moment. It may have taken effect before.
func (s *Store) exchange(ctx context.Context, request func(context.Context) error) error {
	patience := restartPatience
	if s.conn.Clustered() {
		patience = electionPatience
	}
	for giveUp := time.Now().Add(patience); ; {
		err := s.conn.Exchange(ctx, wire.BatchesStream, requestTimeout, request)
		if !broker.Transient(err) || time.Now().After(giveUp) || broker.Sleep(ctx, retryPause) != nil {
			return err
		}
	}
}

// withStream takes a stream that does not exist for an empty one.
func (s *Store) withStream(ctx context.Context, request func(context.Context, jetstream.Stream) error) error {
	err := s.exchange(ctx, func(ctx context.Context) error {
		if handle := s.handle.Load(); handle != nil {
			return request(ctx, *handle)
		}
		handle, err := s.conn.Bulk.Stream(ctx, wire.BatchesStream)
		if err != nil {
			return err
		}
		s.handle.Store(&handle)
		return request(ctx, handle)
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	}
	return broker.Explain(err)
}

// read gives nil if no message has the subject, which may have wildcards.
func (s *Store) read(ctx context.Context, subject string) (msg *jetstream.RawStreamMsg, err error) {
	err = s.withStream(ctx, func(ctx context.Context, stream jetstream.Stream) (err error) {
		msg, err = stream.GetLastMsgForSubject(ctx, subject)
		return err
	})
	return msg, err
}

// readSurely asks a cluster again for what it does not find, since the server that answered may be cut off.
func (s *Store) readSurely(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	msg, err := s.read(ctx, subject)
	if msg != nil || err != nil || !s.conn.Clustered() {
		return msg, err
	}
	if err := s.confirm(ctx); err != nil {
		return nil, err
	}
	return s.read(ctx, subject)
}

// confirm makes sure that the reads which follow see all that was stored before. It costs a single server nothing.
func (s *Store) confirm(ctx context.Context) error {
	return broker.Explain(s.exchange(ctx, func(ctx context.Context) error { return s.conn.Confirm(ctx, wire.BatchesStream) }))
}

func (s *Store) purge(ctx context.Context, subject string) error {
	return s.withStream(ctx, func(ctx context.Context, stream jetstream.Stream) error {
		return stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
	})
}

// state is that of the stream, with the subjects that match filter unless that is empty.
func (s *Store) state(ctx context.Context, filter string) (state jetstream.StreamState, err error) {
	err = s.exchange(ctx, func(ctx context.Context) error {
		stream, err := s.conn.Bulk.Stream(ctx, wire.BatchesStream) // Info changes a handle, so this one is not shared.
		if err != nil {
			return err
		}
		info := stream.CachedInfo()
		if filter != "" {
			info, err = stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		}
		if err == nil {
			state = info.State
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return state, nil
	}
	return state, broker.Explain(err)
}

// list gives the tokens of each subject that matches, sorted.
func (s *Store) list(ctx context.Context, part wire.BatchPart, filter ...string) ([][]string, error) {
	state, err := s.state(ctx, part.Subject(filter...))
	var found [][]string
	for _, subject := range slices.Sorted(maps.Keys(state.Subjects)) {
		found = append(found, part.Tokens(subject))
	}
	return found, err
}

// Empty reports whether nothing at all is stored.
func (s *Store) Empty(ctx context.Context) (bool, error) {
	state, err := s.state(ctx, "")
	return state.Msgs == 0, err
}

// write leaves a failed condition for broker.Outdated to recognize.
func (s *Store) write(ctx context.Context, subject string, body []byte, conditions ...jetstream.PublishOpt) (sequence uint64, err error) {
	err = s.exchange(ctx, func(ctx context.Context) error {
		ack, err := s.conn.Bulk.Publish(ctx, subject, body, append(conditions, jetstream.WithRetryAttempts(0))...)
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	return sequence, broker.Explain(err)
}

// stamp begins each description and record.
type stamp struct {
	Format int `json:"format"`
}

// encode is for this package's own types, which always encode.
func encode(value any) []byte {
	body, _ := json.Marshal(value)
	return body
}

func decode(msg *jetstream.RawStreamMsg, into any) error {
	var stored stamp
	err := json.Unmarshal(msg.Data, &stored)
	if stored.Format > format {
		return infer.Errorf(infer.Unavailable, "a later release of jetinfer has stored this; upgrade the gateway")
	}
	if err == nil {
		err = json.Unmarshal(msg.Data, into)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", msg.Subject, err)
	}
	return nil
}

// announce has the gateways look at the stream now. Otherwise they do so within SweepInterval.
func (s *Store) announce(batchID string) {
	_ = s.conn.NATS.Publish(wire.BatchesChangedSubject, []byte(batchID))
}

// Query asks for a page of a list.
type Query struct {
	// After is the last id of the page before, if any. What it names need not exist any more.
	After  string
	Limit  int
	Oldest bool
}

// page reads what ids name, in the query's order, and skips those for which get gives nil.
func page[T any](ids []string, query Query, get func(id string) (*T, error)) (items []*T, more bool, err error) {
	slices.Sort(ids)
	ids = slices.Compact(ids)
	if !query.Oldest {
		slices.Reverse(ids)
	}
	for _, id := range ids {
		if query.After != "" && (id == query.After || (id < query.After) == query.Oldest) {
			continue
		}
		item, err := get(id)
		switch {
		case infer.HasCode(err, infer.NotFound):
		case err != nil:
			return nil, false, err
		case item == nil:
		case len(items) == query.Limit:
			return items, true, nil
		default:
			items = append(items, item)
		}
	}
	return items, false, nil
}

func checkCursor(query Query, prefix string) error {
	if query.After != "" && !isID(query.After, prefix) {
		return infer.Errorf(infer.InvalidInput, `"after" is %.60q; give the last id of the page before`, query.After)
	}
	return nil
}
