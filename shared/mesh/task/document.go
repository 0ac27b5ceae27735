package task

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// document is a task's queue entry or its record. Its JSON form is stored data.
type document struct {
	Status
	// Generation counts retries by hand. An entry outranks a record of an earlier generation.
	Generation int `json:"generation,omitempty"`
	// Losses counts those of the attempts whose replica died, froze or was cut off.
	Losses int `json:"losses,omitempty"`
	// FirstFailure is when an attempt first ended in an error.
	FirstFailure time.Time `json:"first_failure,omitzero"`
	// Digest identifies the request, to tell a repeat from a misused idempotency key.
	Digest  string `json:"digest"`
	Webhook string `json:"webhook,omitempty"`
	// Input and Result are set for tensors that are in the payload bucket.
	Input  wire.Stored `json:"input,omitzero"`
	Result wire.Stored `json:"result,omitzero"`
	// ContentTypes has an entry for each BYTES output of a result. It says how they are written
	// out, which must not change when a push drops the version or changes its outputs.
	ContentTypes map[string]string `json:"content_types,omitempty"`
	// Values is set for the result of a typed model, and is kept for the same reason. Single means that the request was one call.
	Values *values `json:"values,omitempty"`
	Single bool    `json:"single,omitempty"`
	// Owner is the replica that runs the task. Claim tells that attempt's writes from all others.
	Owner string `json:"owner,omitempty"`
	Claim string `json:"claim,omitempty"`
	// Enqueued is the sequence number of the published message that the task was made from, if any.
	Enqueued uint64 `json:"enqueued,omitempty"`
	// KeepUntil is the earliest that the task may expire, if it has to outlast its model's tasks.keep.
	KeepUntil time.Time `json:"keep_until,omitzero"`
	// Subqueue names the one that the task's entries go to, unless that is its version's plain one.
	Subqueue string `json:"subqueue,omitempty"`

	id id
	// tried is set once this process may have published the entry.
	tried bool
	// content is an entry's envelope, or the reply frame of a record that succeeded.
	content []byte
	// sequence is its place in its stream, and 0 if it is not stored.
	sequence uint64
	// ending is the place of the ending that this process has stored for a final record, or 0.
	ending uint64
}

// values is what it takes to write a result as plain values, besides its content types.
type values struct {
	// Arrays names the outputs that are arrays.
	Arrays []string `json:"arrays,omitempty"`
}

func decodeDocument(body []byte, sequence uint64) (*document, error) {
	description, content, err := wire.DecodeTask(body)
	d := &document{content: content, sequence: sequence}
	if err == nil {
		err = json.Unmarshal(description, d)
	}
	if err == nil {
		d.id, err = parseID(d.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("a stored task cannot be read: %w", err)
	}
	return d, nil
}

func (d *document) encode() ([]byte, error) {
	description, err := json.Marshal(d)
	if err != nil {
		return nil, fmt.Errorf("encoding task %s: %w", d.ID, err)
	}
	return wire.EncodeTask(description, d.content), nil
}

func (d *document) entrySubject() string {
	return wire.EntrySubject(d.id.model, d.address().Name(), d.id.token, strconv.Itoa(d.Generation))
}

// next returns a record in another state, without content.
func (d *document) next(state State) *document {
	next := *d
	next.State, next.content, next.DueAt = state, nil, time.Time{}
	return &next
}

// finished returns the final record. failure is nil for a success.
func (d *document) finished(state State, failure *infer.Error, keep time.Duration) *document {
	record := d.next(state)
	record.setError(failure)
	record.FinishedAt = now()
	keep = max(keep, d.KeepUntil.Sub(record.FinishedAt))
	// The broker counts a time to live in whole seconds.
	record.ExpiresAt = record.FinishedAt.Add((keep + time.Second - 1).Truncate(time.Second))
	return record
}

func (d *document) setError(failure *infer.Error) {
	d.Error, d.Code = "", ""
	if failure != nil {
		d.Error, d.Code = failure.Shortened().Message, failure.Code
	}
}

// needs reports whether the task may still read the stored tensors.
func (d *document) needs(stored wire.Stored) bool {
	return stored.Name == d.Result.Name || stored.Name == d.Input.Name && d.State != Succeeded
}

func (d *document) request() (infer.Request, error) {
	envelope, err := wire.DecodeEnvelope(d.content)
	if err == nil && len(envelope.Requests) != 1 {
		err = errors.New("it does not hold one request")
	}
	if err != nil {
		return infer.Request{}, infer.Errorf(infer.InvalidInput, "the stored request cannot be read: %v", err)
	}
	return envelope.Requests[0].Request, nil
}

func (d *document) reply() (infer.Reply, error) {
	frames, err := wire.DecodeFrames(d.content)
	if err == nil && len(frames) != 1 {
		err = errors.New("it does not hold one reply")
	}
	if err != nil {
		return infer.Reply{}, fmt.Errorf("the stored result of task %s cannot be read: %w", d.ID, err)
	}
	return frames[0].Reply, nil
}

const (
	// maxFieldSize is above the longest webhook, which is an entry's longest field.
	maxFieldSize = 4 << 10
	// clockSkew allows for a writer whose clock is ahead.
	clockSkew = 24 * time.Hour
)

// checkEntry refuses what no API writes. Anyone who may publish to a queue can skip the APIs, and
// an entry that cannot be turned into a record and an announcement would come back for ever.
func (d *document) checkEntry(model string) error {
	fresh := d.State == Queued && d.Attempts == 0 && d.Losses == 0 && d.Owner == "" && d.Claim == "" && d.Result == wire.Stored{} &&
		d.StartedAt.IsZero() && d.FinishedAt.IsZero() && d.ExpiresAt.IsZero() && d.FirstFailure.IsZero() && d.Generation >= 0
	texts := []string{d.Error, string(d.Code), d.Key, d.Parent, d.Batch, d.Digest, d.Webhook}
	switch {
	case d.id.model != model || d.Model != model:
		return errors.New("it is another model's")
	case d.Subqueue != "" && (d.address().Plain() || d.address().Version != d.Version):
		return errors.New("it names no subqueue of its version")
	case !fresh:
		return errors.New("it is not that of a new task")
	case !inUTC(d.SubmittedAt, d.DueAt, d.StartedAt, d.FinishedAt, d.ExpiresAt, d.FirstFailure, d.KeepUntil):
		return errors.New("its times are not in UTC")
	case time.Until(d.DueAt) > maxDelay+clockSkew:
		return fmt.Errorf("it is due in %d; the limit for a delay is %v", d.DueAt.Year(), maxDelay)
	case time.Until(d.KeepUntil) > maxDelay:
		return fmt.Errorf("it asks to be kept until %d", d.KeepUntil.Year())
	case len(d.Input.Name) > wire.MaxNameLength || slices.ContainsFunc(texts, func(text string) bool { return len(text) > maxFieldSize }):
		return errors.New("a field of its description is too long")
	case len(d.content) > wire.MaxMessageSize-descriptionRoom:
		return fmt.Errorf("its request has %d bytes; the limit is %d", len(d.content), wire.MaxMessageSize-descriptionRoom)
	default:
		return nil
	}
}

// inUTC rules out the zones that JSON reads but does not write.
func inUTC(times ...time.Time) bool {
	return !slices.ContainsFunc(times, func(t time.Time) bool { return t.Location() != time.UTC })
}

// check returns the task of a follow-up that a store could have written.
func (c release) check() (id, error) {
	if len(c.Stored.Name) > wire.MaxNameLength {
		return id{}, fmt.Errorf("it has a name of %d bytes; the limit is %d", len(c.Stored.Name), wire.MaxNameLength)
	}
	if time.Until(c.Due) > orphanAge+clockSkew {
		return id{}, fmt.Errorf("it is not due until %v", c.Due)
	}
	return parseID(c.Task)
}
