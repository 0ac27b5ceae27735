package task

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// SetOrphanAge must be called before the store is used.
func (s *Store) SetOrphanAge(age time.Duration) { s.orphanAge = age }

// SweepEndings sweeps once, whatever their age.
func (s *Store) SweepEndings(ctx context.Context) error { return s.sweepEndingsBefore(ctx, time.Now()) }

// SweepRevived sweeps one model's records once.
func (s *Store) SweepRevived(ctx context.Context, model string) error {
	return s.sweepRevivedOf(ctx, model)
}

// MaxExamined is how many tasks one page may look at.
const MaxExamined = maxExamined

// Uploader returns what makes one try to store a large result of a task.
func (s *Store) Uploader(model, token string, tensors []tensor.Tensor) func(context.Context) (wire.Stored, error) {
	u := &upload{task: id{model: model, token: token}, tensors: tensors}
	return func(ctx context.Context) (wire.Stored, error) { return u.store(ctx, s) }
}

// Freeze leaves the claimer's messages unread until thaw, as a stopped process does.
func (c *Claimer) Freeze() (thaw func()) {
	c.Close()
	sub, _ := c.store.conn.NATS.SubscribeSync(c.sub.Subject) // Only a closed connection refuses.
	return func() {
		_ = c.store.conn.NATS.Flush()
		for unread, _, _ := sub.Pending(); unread > 0; unread-- {
			msg, _ := sub.NextMsg(ownerTimeout)
			c.receive(msg)
		}
	}
}

// LimitStorage has the store take the broker for an empty one of that size, and count only its own writes from then on.
func (s *Store) LimitStorage(limit int64) {
	s.ledger.current = census{known: true, limit: limit, models: map[string]usage{}}
	s.ledger.expires = time.Now().Add(time.Hour)
}
