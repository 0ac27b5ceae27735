package batches

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// ErrTakenOver means that a batch has been claimed by another, or has ended.
var ErrTakenOver = errors.New("another gateway has taken the batch over")

// Claim is the right to run a batch, for one goroutine. A later claim ends it, and none of its writes is stored after
// that. Changes to Batch, and answers, count from the next Commit. After any error, the batch must be claimed again.
type Claim struct {
	Batch *Batch

	store          *Store
	output, errors *appender
}

// Claim takes a batch from whoever has it. A batch that has ended is tidied up, and gives ErrTakenOver.
func (s *Store) Claim(ctx context.Context, id string) (*Claim, error) {
	b, err := s.Batch(ctx, "", id)
	if err != nil {
		return nil, err
	}
	if b.final {
		return nil, cmp.Or(s.retire(ctx, b), ErrTakenOver)
	}
	b.Claim = nuid.Next()
	b.sequence, err = s.write(ctx, b.openSubject(), encode(b), jetstream.WithExpectLastSequencePerSubject(b.sequence))
	if broker.Outdated(err) {
		return s.Claim(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	c := &Claim{Batch: b, store: s}
	c.output, c.errors = s.newAppender(&b.Output.Content, c.put), s.newAppender(&b.Errors.Content, c.put)
	return c, nil
}

// Refresh learns of a cancel, which is the one change that others make to a claimed batch.
func (c *Claim) Refresh(ctx context.Context) error {
	if err := c.store.confirm(ctx); err != nil {
		return err
	}
	stored, err := c.store.Batch(ctx, "", c.Batch.ID)
	if err != nil {
		return err
	}
	if stored.final || stored.Claim != c.Batch.Claim {
		return ErrTakenOver
	}
	c.Batch.sequence, c.Batch.CancellingAt = stored.sequence, stored.CancellingAt
	return nil
}

// fenced stores a message while the claim holds. The record may have moved on through a cancel, or through a write
// of this claim whose answer was lost, so body is asked again for each try.
func (c *Claim) fenced(ctx context.Context, subject string, body func() []byte) (uint64, error) {
	for {
		sequence, err := c.store.write(ctx, subject, body(), jetstream.WithExpectLastSequenceForSubject(c.Batch.sequence, c.Batch.openSubject()))
		if !broker.Outdated(err) {
			return sequence, err
		}
		if err := c.Refresh(ctx); err != nil {
			return 0, err
		}
	}
}

func (c *Claim) put(ctx context.Context, subject string, body []byte) error {
	_, err := c.fenced(ctx, subject, func() []byte { return body })
	return err
}

// Succeed adds a line, with its line feed, to the output file.
func (c *Claim) Succeed(ctx context.Context, line []byte) error {
	c.Batch.Output.Lines++
	return c.output.append(ctx, line)
}

// Fail adds one to the error file.
func (c *Claim) Fail(ctx context.Context, line []byte) error {
	c.Batch.Errors.Lines++
	return c.errors.append(ctx, line)
}

// Commit stores the lines that were added, and then the record that counts them.
func (c *Claim) Commit(ctx context.Context) error {
	for _, lines := range []*appender{c.output, c.errors} {
		if err := lines.flush(ctx); err != nil {
			return err
		}
	}
	sequence, err := c.fenced(ctx, c.Batch.openSubject(), func() []byte { return encode(c.Batch) })
	if err == nil {
		c.Batch.sequence = sequence
	}
	return err
}

// End commits the batch as it is for the last time, and makes files of its outputs. The next claim finishes what it leaves undone.
func (c *Claim) End(ctx context.Context) error {
	b := c.Batch
	outputs := map[string]*Output{"_output.jsonl": &b.Output, "_error.jsonl": &b.Errors}
	if b.EndedAt.IsZero() {
		b.EndedAt, b.Waiting = time.Now().UTC(), ""
		for _, output := range outputs {
			if output.Lines > 0 {
				output.FileID = filePrefix + newToken(b.EndedAt)
			}
		}
		if err := c.Commit(ctx); err != nil {
			return err
		}
	}
	for suffix, output := range outputs {
		if output.FileID == "" {
			continue
		}
		file := &File{
			stamp: stamp{format}, ID: output.FileID, Owner: b.Owner, Name: b.ID + suffix, Purpose: PurposeOutput,
			Content: output.Content, CreatedAt: b.EndedAt, ExpiresAt: b.EndedAt.Add(b.OutputLife),
		}
		if err := c.put(ctx, file.subject(), encode(file)); err != nil {
			return err
		}
	}
	if err := c.put(ctx, wire.BatchEnded.Subject(ownerToken(b.Owner), b.ID, unixToken(b.EndedAt.Add(LongestLife))), encode(b)); err != nil {
		return err
	}
	b.final = true
	return c.store.retire(ctx, b)
}

// retire removes the open record of a batch that has its last one, and the input if that was kept only for the batch.
func (s *Store) retire(ctx context.Context, b *Batch) error {
	if err := s.purge(ctx, b.openSubject()); err != nil {
		return err
	}
	_ = s.dropUnused(ctx, b.Input.Name) // Or a sweep does.
	return nil
}
