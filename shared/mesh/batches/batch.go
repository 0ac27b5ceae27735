package batches

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// maxUnfinished bounds the batches of one key that have not ended.
	maxUnfinished = 128

	batchPrefix = "batch_"
	// The names of a batch's outputs are its token and one of these.
	outputSuffix, errorsSuffix = "-output", "-errors"
)

// Status is where a batch is in its life.
type Status string

// The statuses, with OpenAI's names. The last four are final.
const (
	Validating Status = "validating"
	InProgress Status = "in_progress"
	Finalizing Status = "finalizing"
	Cancelling Status = "cancelling"
	Completed  Status = "completed"
	Failed     Status = "failed"
	Expired    Status = "expired"
	Cancelled  Status = "cancelled"
)

// Order is what a caller asks for.
type Order struct {
	// Owner is the name of the caller's key, and empty where there are none.
	Owner string `json:"owner,omitempty"`
	// Screened means that the key is a client's, who is shown no details of errors.
	Screened bool `json:"screened,omitempty"`
	// Allowance is what the key was limited to at the time.
	Allowance infer.Allowance `json:"allowance,omitzero"`
	InputID   string          `json:"input_id"`
	Endpoint  string          `json:"endpoint"`
	// Window is the completion window as the caller wrote it, and ExpiresAt its end.
	Window     string            `json:"window"`
	ExpiresAt  time.Time         `json:"expires_at"`
	OutputLife time.Duration     `json:"output_life"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

// Problem is why a batch has failed.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Param   string `json:"param,omitempty"`
	Line    int    `json:"line,omitempty"`
}

// Usage sums the tokens of the lines that have succeeded.
type Usage struct {
	Input     int64 `json:"input"`
	Cached    int64 `json:"cached"`
	Output    int64 `json:"output"`
	Reasoning int64 `json:"reasoning"`
}

// Output is a batch's output file or its error file.
type Output struct {
	Content Content `json:"content"`
	Lines   int     `json:"lines"`
	// FileID is set with the batch's outcome, if there are lines.
	FileID string `json:"file_id,omitempty"`
}

// Batch is a batch's record. Its JSON form is stored data.
type Batch struct {
	stamp
	Order
	ID    string  `json:"id"`
	Input Content `json:"input"`
	// Claim tells the writes of whoever runs it from all others.
	Claim string `json:"claim,omitempty"`

	// These are set once the input has been found valid. Model is as its lines name it, and Target as the mesh does.
	Model  string `json:"model,omitempty"`
	Target string `json:"target,omitempty"`
	Total  int    `json:"total"`

	// Requests count from 0. Those before Next have been answered, except for those in Open. Only those in Open can have a task.
	Next int   `json:"next"`
	Open []int `json:"open,omitempty"`
	// Waiting says why no more are begun at the moment, if that is for a lack of storage.
	Waiting string `json:"waiting,omitempty"`

	Output Output `json:"output"`
	Errors Output `json:"errors"`
	// Unrun counts the lines of Errors that were given up at a cancel or at the end of the window.
	Unrun    int       `json:"unrun,omitempty"`
	Usage    Usage     `json:"usage"`
	Problems []Problem `json:"problems,omitempty"`

	CreatedAt    time.Time `json:"created_at"`
	StartedAt    time.Time `json:"started_at,omitzero"`
	CancellingAt time.Time `json:"cancelling_at,omitzero"`
	// EndedAt is when the last line was answered. From then on the record does not change.
	EndedAt time.Time `json:"ended_at,omitzero"`

	// final is set for a record that was read from wire.BatchEnded, by when its files exist.
	final    bool
	sequence uint64
}

// Status is derived, so that it cannot contradict the rest.
func (b *Batch) Status() Status {
	cancelled := !b.CancellingAt.IsZero()
	switch {
	case b.final && cancelled:
		return Cancelled
	case b.final && len(b.Problems) > 0:
		return Failed
	case b.final && b.Unrun > 0:
		return Expired
	case b.final:
		return Completed
	case cancelled:
		return Cancelling
	case b.StartedAt.IsZero():
		return Validating
	case b.EndedAt.IsZero():
		return InProgress
	default:
		return Finalizing
	}
}

// Final reports whether the batch has ended, and its files can be read.
func (b *Batch) Final() bool { return b.final }

// Unanswered counts the requests that are in neither output.
func (b *Batch) Unanswered() int { return b.Total - b.Output.Lines - b.Errors.Lines }

func (b *Batch) openSubject() string {
	return wire.BatchOpen.Subject(ownerToken(b.Owner), b.ID, b.Input.Name)
}

func decodeBatch(msg *jetstream.RawStreamMsg) (*Batch, error) {
	b := &Batch{sequence: msg.Sequence, final: strings.HasPrefix(msg.Subject, wire.BatchEnded.Subject())}
	return b, decode(msg, b)
}

// Create stores a batch, whose input must be a file that viewer may see.
func (s *Store) Create(ctx context.Context, viewer Viewer, order Order) (*Batch, error) {
	input, err := s.File(ctx, viewer, order.InputID)
	if err != nil {
		return nil, err
	}
	if input.Purpose != PurposeInput {
		return nil, infer.Errorf(infer.InvalidInput, "file %s is the output of a batch; give a file of requests", input.ID)
	}
	if err := s.checkCreate(ctx, order.Owner); err != nil {
		return nil, err
	}
	now := time.Now().UTC()
	token := newToken(now)
	b := &Batch{stamp: stamp{format}, Order: order, ID: batchPrefix + token, Input: input.Content, CreatedAt: now}
	b.Output.Content.Name, b.Errors.Content.Name = token+outputSuffix, token+errorsSuffix
	// The id is new, so a rival can only be this write itself, with its answer lost.
	if _, err := s.write(ctx, b.openSubject(), encode(b), jetstream.WithExpectLastSequencePerSubject(0)); err != nil && !broker.Outdated(err) {
		return nil, err
	}
	s.announce(b.ID)
	return b, nil
}

// Batch gives NotFound for one that has been removed, or is another key's.
func (s *Store) Batch(ctx context.Context, viewer Viewer, id string) (*Batch, error) {
	missing := infer.Errorf(infer.NotFound, "there is no batch %.100q", id)
	if !isID(id, batchPrefix) {
		return nil, missing
	}
	// This finds the open record or the last one, whichever is newer. The open one goes only once the other is stored.
	msg, err := s.readSurely(ctx, wire.BatchPart(wire.Any).Subject(viewer.token(), id, wire.Any))
	if err != nil {
		return nil, err
	}
	if msg == nil {
		return nil, missing
	}
	return decodeBatch(msg)
}

// Batches gives a page of the batches.
func (s *Store) Batches(ctx context.Context, viewer Viewer, query Query) (batches []*Batch, more bool, err error) {
	if err := checkCursor(query, batchPrefix); err != nil {
		return nil, false, err
	}
	var ids []string
	for _, part := range []wire.BatchPart{wire.BatchOpen, wire.BatchEnded} { // In this order, so that one which ends meanwhile is seen.
		listed, err := s.list(ctx, part, viewer.token(), wire.Any, wire.Any)
		if err != nil {
			return nil, false, err
		}
		ids = append(ids, column(listed, atID)...)
	}
	return page(ids, query, func(id string) (*Batch, error) { return s.Batch(ctx, viewer, id) })
}

// Cancel asks for a batch to be wound up. Asking again changes nothing. One that has ended otherwise gives a Conflict.
func (s *Store) Cancel(ctx context.Context, viewer Viewer, id string) (*Batch, error) {
	for {
		b, err := s.Batch(ctx, viewer, id)
		if err != nil || !b.CancellingAt.IsZero() {
			return b, err
		}
		if !b.EndedAt.IsZero() {
			return nil, infer.Errorf(infer.Conflict, "batch %s has already ended", id)
		}
		b.CancellingAt = time.Now().UTC()
		_, err = s.write(ctx, b.openSubject(), encode(b), jetstream.WithExpectLastSequencePerSubject(b.sequence))
		if !broker.Outdated(err) {
			s.announce(id)
			return b, err
		}
	}
}

func (s *Store) listOpen(ctx context.Context, owner string) ([][]string, error) {
	return s.list(ctx, wire.BatchOpen, owner, wire.Any, wire.Any)
}

// Unfinished gives the ids of the batches that need someone to run them.
func (s *Store) Unfinished(ctx context.Context) ([]string, error) {
	listed, err := s.listOpen(ctx, wire.Any)
	return column(listed, atID), err
}

// Using gives the id of a batch that still has requests for a model, or an empty one.
func (s *Store) Using(ctx context.Context, model string) (string, error) {
	if err := s.confirm(ctx); err != nil {
		return "", err
	}
	open, err := s.openBatches(ctx, wire.Any)
	for _, b := range open {
		if b.Target == model && b.EndedAt.IsZero() {
			return b.ID, nil
		}
	}
	return "", err
}

func (s *Store) openBatches(ctx context.Context, owner string) ([]*Batch, error) {
	listed, err := s.listOpen(ctx, owner)
	if err != nil {
		return nil, err
	}
	open, _, err := page(column(listed, atID), Query{Limit: len(listed)}, func(id string) (*Batch, error) { return s.Batch(ctx, "", id) })
	return open, err
}
