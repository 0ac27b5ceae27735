package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// An accepted task is never dropped, so room for others has to be kept free. These are parts of tasks.max_queued.
const (
	// lowPart is closed to low tasks.
	lowPart = 5
	// keyPart is closed to a key that has as many tasks itself.
	keyPart = 10
)

// subqueues has what a store has read lately of the subqueues that it submits to. Package queue explains those.
type subqueues struct {
	bell queue.Bell

	mu    sync.Mutex // guards the rest
	known map[queue.Address]*subqueue
	since time.Time
}

type subqueue struct {
	mu sync.Mutex // guards the rest, and is held while they are read from the broker
	// open means that the consumer was there, and had been used too lately for a replica to delete it.
	open bool
	// total counts the model's tasks, and own the subqueue's. Both include what this process has submitted since they were read.
	total, own int64
}

func (all *subqueues) find(a queue.Address) *subqueue {
	all.mu.Lock()
	defer all.mu.Unlock()
	if time.Since(all.since) > wire.BellInterval {
		all.known, all.since = map[queue.Address]*subqueue{}, time.Now()
	}
	if all.known[a] == nil {
		all.known[a] = &subqueue{}
	}
	return all.known[a]
}

// address is that of a plain subqueue for a task that names none.
func (d *document) address() queue.Address {
	s, ok := wire.ParseSubqueue(d.Subqueue)
	if !ok {
		s = wire.Subqueue{Version: d.Version}
	}
	return queue.Address{Lane: infer.Tasks, Model: d.id.model, Subqueue: s}
}

// openSubqueue makes sure that an entry's subqueue has a consumer and room. The caller then publishes the entry,
// and calls announce whatever came of that. If the broker allows no more consumers, the entry moves to the plain subqueue.
func (s *Store) openSubqueue(ctx context.Context, entry *document, v *spec.Version) (announce func(), err error) {
	a := entry.address()
	if a.Plain() {
		return func() {}, nil
	}
	state := s.subqueues.find(a)
	state.mu.Lock()
	defer state.mu.Unlock()
	// A step's ensemble task has been accepted, and a later try may be for an entry that is stored.
	exempt := entry.Parent != "" || entry.tried
	if !state.open || !exempt && state.refusal(a, v) != nil {
		err = s.readSubqueue(ctx, a, state)
	}
	switch {
	case queue.TooMany(err):
		entry.Subqueue = ""
		return func() {}, nil
	case err != nil && !errors.Is(err, jetstream.ErrStreamNotFound): // The publish deals with a missing stream.
		return nil, err
	case !exempt && state.refusal(a, v) != nil:
		return nil, state.refusal(a, v)
	}
	state.total, state.own, entry.tried = state.total+1, state.own+1, true
	open := state.open
	return func() {
		if !open {
			_, _ = a.Open(ctx, s.conn.JS) // A replica that hears the bell tries too.
		}
		s.subqueues.bell.Ring(s.conn, a)
	}, nil
}

func (s *Store) readSubqueue(ctx context.Context, a queue.Address, into *subqueue) error {
	name := a.Source().Stream
	return s.throughElections(ctx, func() error {
		return s.conn.Exchange(ctx, name, requestTimeout, func(ctx context.Context) error {
			stream, err := s.conn.JS.Stream(ctx, name)
			if err != nil {
				return err
			}
			consumer, err := a.Open(ctx, s.conn.JS)
			if err != nil {
				return err
			}
			into.open = queue.Unused(consumer) < queue.MinUnused/2
			into.total, into.own = int64(stream.CachedInfo().State.Msgs), int64(consumer.NumPending)+int64(consumer.NumAckPending)
			return nil
		})
	})
}

// refusal is nil if there is room for one more task. q.mu is held.
func (q *subqueue) refusal(a queue.Address, v *spec.Version) error {
	limit := v.Tasks.MaxQueued
	free := limit - q.total
	switch {
	case free <= 0 || q.total == 0: // The stream refuses what is beyond its own limit.
		return nil
	case a.Priority == infer.Low && free <= max(limit/lowPart, 1):
		return infer.Errorf(infer.QueueFull, "model %q has %d unfinished tasks, and keeps the rest of its tasks.max_queued of %d for those that are not low", v.Model, q.total, limit)
	case a.Key != "" && free <= limit/keyPart && q.own >= limit/keyPart:
		return infer.Errorf(infer.QueueFull, "model %q has %d unfinished tasks, %d of them this key's, and keeps the rest of its tasks.max_queued of %d for other keys", v.Model, q.total, q.own, limit)
	default:
		return nil
	}
}
