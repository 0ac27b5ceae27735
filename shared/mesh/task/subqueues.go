package task

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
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
	// submitted counts what this process has submitted since the time in since, for each key of a model and for the model as a whole.
	submitted map[holder]*atomic.Int64
	since     time.Time
	// underway counts the submissions that have begun and not ended.
	underway map[holder]int64
}

// holder is one key at one model, with all its priorities and versions. Without a key it is the model.
type holder struct{ model, key string }

type subqueue struct {
	mu sync.Mutex // guards the rest, and is held while they are read from the broker
	// open means that the consumer was there, and had been used too lately for a replica to delete it.
	open bool
	// total counts the model's tasks, and own the key's.
	total, own taskCount
}

// taskCount is a reading from the broker, kept up with what this process has submitted since to any subqueue.
type taskCount struct {
	base      int64
	submitted *atomic.Int64
}

func (c taskCount) now() int64 { return c.base + c.submitted.Load() }

func (all *subqueues) find(a queue.Address) *subqueue {
	all.mu.Lock()
	defer all.mu.Unlock()
	if time.Since(all.since) > wire.BellInterval {
		all.known, all.submitted, all.since = map[queue.Address]*subqueue{}, map[holder]*atomic.Int64{}, time.Now()
	}
	count := func(h holder) taskCount {
		if all.submitted[h] == nil {
			all.submitted[h] = new(atomic.Int64)
		}
		return taskCount{submitted: all.submitted[h]}
	}
	if all.known[a] == nil {
		all.known[a] = &subqueue{total: count(holder{model: a.Model}), own: count(holder{a.Model, a.Key})}
	}
	return all.known[a]
}

// begin counts a submission until end is called. others is how many of its key's were under way already.
func (all *subqueues) begin(a queue.Address) (others int64, end func()) {
	h := holder{a.Model, a.Key}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.underway == nil {
		all.underway = map[holder]int64{}
	}
	all.underway[h]++
	return all.underway[h] - 1, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.underway[h]--; all.underway[h] == 0 {
			delete(all.underway, h)
		}
	}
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
	if !state.open || !exempt && (state.refusal(a, v) != nil || state.full(v)) {
		err = s.readSubqueue(ctx, a, state)
	}
	refusal := state.refusal(a, v)
	switch {
	case queue.TooMany(err):
		entry.Subqueue = ""
		return func() {}, nil
	case err != nil && !errors.Is(err, jetstream.ErrStreamNotFound): // The publish deals with a missing stream.
		return nil, err
	case !exempt && refusal != nil:
		return nil, refusal
	}
	entry.tried = true
	state.total.submitted.Add(1)
	if a.Key != "" {
		state.own.submitted.Add(1)
	}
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
			totalBefore, ownBefore := into.total.submitted.Load(), into.own.submitted.Load()
			stream, err := s.conn.JS.Stream(ctx, name)
			if err != nil {
				return err
			}
			consumer, err := a.Open(ctx, s.conn.JS)
			if err != nil {
				return err
			}
			total, own := int64(stream.CachedInfo().State.Msgs), unfinished(consumer)
			if a.Key != "" && own < total && stream.CachedInfo().State.Consumers > 2 { // One is the plain subqueue's.
				more, err := keysOtherTasks(ctx, stream, a)
				if err != nil {
					return err
				}
				own += more
			}
			into.open = queue.Unused(consumer) < queue.MinUnused/2
			into.total.base, into.own.base = total-totalBefore, own-ownBefore
			return nil
		})
	})
}

func unfinished(consumer *jetstream.ConsumerInfo) int64 {
	return int64(consumer.NumPending) + int64(consumer.NumAckPending)
}

// keysOtherTasks counts those that a subqueue's key has at other priorities and versions.
func keysOtherTasks(ctx context.Context, stream jetstream.Stream, a queue.Address) (count int64, err error) {
	var others []string
	names := stream.ConsumerNames(ctx)
	for name := range names.Name() {
		if s, ok := wire.SubqueueOfConsumer(name); ok && s.Key == a.Key && s != a.Subqueue {
			others = append(others, name)
		}
	}
	for _, name := range others {
		consumer, err := stream.Consumer(ctx, name)
		if err == nil {
			count += unfinished(consumer.CachedInfo())
		} else if !errors.Is(err, jetstream.ErrConsumerNotFound) { // Only an empty one is deleted.
			return 0, err
		}
	}
	return count, names.Err()
}

// checkKeysPart refuses a key that has a tenth of its model's unfinished tasks. underway counts those that it is still submitting.
func (s *Store) checkKeysPart(ctx context.Context, a queue.Address, underway int64) error {
	state := s.subqueues.find(a)
	state.mu.Lock()
	defer state.mu.Unlock()
	hasPart := func() bool {
		own := state.own.now() + underway
		return own > 0 && own*keyPart >= state.total.now()+underway
	}
	if !state.open || hasPart() {
		err := s.readSubqueue(ctx, a, state)
		if queue.TooMany(err) || errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil // There is nothing to count by, and the publish deals with both.
		}
		if err != nil {
			return err
		}
	}
	if !hasPart() {
		return nil
	}
	return infer.Errorf(infer.QueueFull, "the broker's storage is nearly full for model %q, which keeps the rest for keys with fewer unfinished tasks; "+
		"wait until this key's have finished, or give the broker more", a.Model)
}

// full may be out of date, since it knows nothing of the tasks that have finished. q.mu is held.
func (q *subqueue) full(v *spec.Version) bool {
	return v.Tasks.MaxQueued > 0 && q.total.now() >= v.Tasks.MaxQueued
}

// refusal is nil if there is room for one more task. q.mu is held.
func (q *subqueue) refusal(a queue.Address, v *spec.Version) error {
	limit, total, own := v.Tasks.MaxQueued, q.total.now(), q.own.now()
	free := limit - total
	switch {
	case free <= 0 || total == 0: // The stream refuses what is beyond its own limit.
		return nil
	case a.Priority == infer.Low && free <= max(limit/lowPart, 1):
		return infer.Errorf(infer.QueueFull, "model %q has %d unfinished tasks, and keeps the rest of its tasks.max_queued of %d for those that are not low", v.Model, total, limit)
	case a.Key != "" && free <= limit/keyPart && own >= limit/keyPart:
		return infer.Errorf(infer.QueueFull, "model %q has %d unfinished tasks, %d of them this key's, and keeps the rest of its tasks.max_queued of %d for other keys", v.Model, total, own, limit)
	default:
		return nil
	}
}
