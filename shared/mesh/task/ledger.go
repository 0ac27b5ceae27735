package task

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// A census is trusted for as long as other processes would need to fill the storage at fillRate, within these bounds.
	shortestTrust, longestTrust = 100 * time.Millisecond, 5 * time.Second
	fillRate                    = 1 << 30
	// censusShare keeps a process from spending more than a tenth of its time on censuses of a large mesh.
	censusShare = 10
	// A write waits briefWait for a census if the last is recent, and otherwise longWait.
	briefWait, longWait = 20 * time.Millisecond, 2 * time.Second
)

// ledger keeps a census up to date with this process's own writes, and renews it when it is used. Without a
// census every write may go ahead: the broker still refuses what does not fit, and the reserve is there for that.
type ledger struct {
	take func(context.Context) (census, error)

	mu sync.Mutex // guards the rest
	// current is the last census, and all changes that were booked and may not be in it.
	current census
	// expires is when it should be renewed.
	expires time.Time
	// open has the writes that are under way, and since those that have ended since the last census began.
	open  map[*booking]bool
	since map[string]usage
	// renewed is not nil while a census is taken. It closes when that ends, or is no longer worth waiting for.
	renewed <-chan struct{}
}

type booking struct {
	model  string
	change usage
}

func newLedger(take func(context.Context) (census, error)) *ledger {
	return &ledger{take: take, open: map[*booking]bool{}, since: map[string]usage{}}
}

// consult calls look, which must not keep the census.
func (l *ledger) consult(look func(census)) {
	l.refresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	look(l.current)
}

// book counts a write, unless check refuses it. done must be called when the write has ended, in whichever way.
func (l *ledger) book(model string, change usage, check func(census) error) (done func(), err error) {
	l.refresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := check(l.current); err != nil {
		return nil, err
	}
	b := &booking{model, change}
	l.open[b] = true
	l.current.add(model, change)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, b)
		l.since[model] = l.since[model].plus(change)
	}, nil
}

func (c *census) add(model string, change usage) {
	if c.known {
		c.used += change.bytes()
		c.models[model] = c.models[model].plus(change)
	}
	if b, bounded := c.bounds[payloadsStream()]; bounded && change.bytes() >= wire.MaxMessageSize {
		b.used += change.bytes()
		c.bounds[payloadsStream()] = b
	}
}

func (l *ledger) refresh() {
	l.mu.Lock()
	if late := time.Since(l.expires); late > 0 && l.renewed == nil {
		wait := briefWait
		if late > longestTrust {
			wait = longWait
		}
		waiting, stop := context.WithTimeout(context.Background(), wait)
		l.renewed = waiting.Done()
		clear(l.since)
		go func() { // It ends within requestTimeout.
			defer stop()
			l.renew()
		}()
	}
	renewed := l.renewed
	l.mu.Unlock()
	if renewed != nil {
		<-renewed
	}
}

// renew may count a write twice, if that overlaps it, until the next census.
func (l *ledger) renew() {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	began := time.Now()
	fresh, err := l.take(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewed, l.expires = nil, time.Now().Add(shortestTrust)
	if err != nil {
		return
	}
	for b := range l.open {
		fresh.add(b.model, b.change)
	}
	for model, change := range l.since {
		fresh.add(model, change)
	}
	trust := longestTrust
	if len(fresh.bounds) > 0 {
		trust = shortestTrust // Such streams are small beside the whole.
	} else if fresh.known {
		trust = min(time.Duration(fresh.free()/(fillRate/1000))*time.Millisecond, longestTrust)
	}
	l.current, l.expires = fresh, time.Now().Add(max(trust, shortestTrust, min(censusShare*time.Since(began), 2*longestTrust)))
}

var errDiskFull = infer.Errorf(infer.QueueFull, "%v", broker.ErrDiskFull)

// admit books the room for a new entry. A step is a part of a task that has been accepted, so it needs no share.
func (s *Store) admit(ctx context.Context, entry *document, size int64) (done func(), err error) {
	if s.conn.DiskFull() {
		return nil, errDiskFull
	}
	change := usage{queued: 1, inputs: size}
	if entry.Parent != "" {
		return s.ledger.book(entry.Model, change, func(census) error { return nil })
	}
	done, err = s.bookTask(ctx, entry, change)
	if err != nil {
		return nil, err
	}
	err = s.fillReserve(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = cmp.Or(s.catalog.RestoreQueues(entry.Model), s.fillReserve(ctx))
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}

var errNearlyFull = errors.New("the model's share is nearly full")

// bookTask books nothing for a key that it refuses, since that would count against the others until the next census.
func (s *Store) bookTask(ctx context.Context, entry *document, change usage) (done func(), err error) {
	check := func(c census) error { return c.checkTask(entry.Model, change.inputs) }
	a := entry.address()
	if a.Key == "" || entry.tried {
		return s.ledger.book(entry.Model, change, check)
	}
	underway, end := s.subqueues.begin(a)
	booked, err := s.ledger.book(entry.Model, change, func(c census) error {
		if err := check(c); err != nil || !c.nearlyFull(entry.Model, change.inputs) {
			return err
		}
		return errNearlyFull
	})
	if errors.Is(err, errNearlyFull) {
		if err = s.checkKeysPart(ctx, a, underway); err == nil {
			booked, err = s.ledger.book(entry.Model, change, check)
		}
	}
	if err != nil {
		end()
		return nil, err
	}
	return func() {
		booked()
		end()
	}, nil
}

// explainWrite is explain for a write, to which a broker with a full disk gives no answer.
func (s *Store) explainWrite(err error) error {
	if broker.Transient(err) && s.conn.DiskFull() {
		return errDiskFull
	}
	return explain(err)
}

// awaitRoom books the room for a result of size bytes, and waits for that until ctx ends. The results of
// ensembles and their steps do not wait here, but before their first step: see Steps.
func (a *Attempt) awaitRoom(ctx context.Context, size int64) (done func(), err error) {
	s, model := a.claimer.store, a.entry.Model
	growth := size - a.entry.Input.Size - int64(len(a.entry.content))
	if a.steps != nil {
		a.steps.admission.noteGrowth(growth)
	}
	if growth <= taskOverhead {
		return func() {}, nil
	}
	check := func(c census) error {
		if a.steps != nil || a.entry.Parent != "" || disowned(context.Cause(a.Context)) {
			return nil
		}
		return c.checkGrowth(model, growth)
	}
	for warned := false; ; warned = true {
		done, err := s.ledger.book(model, usage{records: 1, kept: size}, check)
		if err == nil {
			return done, nil
		}
		if !warned {
			s.log.Warn("a result waits for room", "task", a.entry.ID, "reason", err)
		}
		if err := broker.Sleep(ctx, retryPause); err != nil {
			return nil, err
		}
	}
}
