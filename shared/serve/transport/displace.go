package transport

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A model's subqueues share one bound, and whoever is alone may fill it. A request that then finds the queue full takes the
// place of one with less right to it: the newest of the lowest priority, or of a key that has far more waiting. Its caller
// tells that one's caller, deletes the message and publishes again, so this works among any number of gateways.
// The process that has lost a place holds that subqueue's requests back for a moment, or a flood would take the place again.

const (
	// countsLife is how long a full queue's counts are used, so that a flood of refusals costs the broker little.
	countsLife = 50 * time.Millisecond
	holdBack   = 50 * time.Millisecond
	// maxDisplaced bounds the requests that give way to one. It may need the bytes of several, or lose a place to another process.
	maxDisplaced    = 8
	displaceTimeout = time.Second
)

// crowd is what this process knows of one model's full queue.
type crowd struct {
	mu     sync.Mutex // guards the rest, and is held while a request is displaced, so that two callers do not pick the same
	counts map[wire.Subqueue]int64
	read   time.Time
}

// victim picks the subqueue that must give way to a request for own, if there is one.
func victim(counts map[wire.Subqueue]int64, own wire.Subqueue) (worst wire.Subqueue, found bool) {
	for s, count := range counts {
		yields := s.Priority < own.Priority || s.Priority == own.Priority && s.Key != own.Key && count > 2*counts[own]+1
		worse := !found || s.Priority < worst.Priority || s.Priority == worst.Priority && count > counts[worst]
		if count > 0 && yields && worse {
			worst, found = s, true
		}
	}
	return worst, found
}

// foundFull makes room for the request and sends it again, or else refuses it.
func (e *entry) foundFull(full error) {
	if v := e.Version; v.Ordered || v.Sequence != nil {
		e.refused(full)
		return
	}
	e.queue.spawn(func() {
		if !e.queue.displace(e) {
			e.refused(full)
			return
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.state == sent {
			e.setState(unsent)
			e.send()
		}
	})
}

// displace reports whether it has freed a place for e.
func (q *Queue) displace(e *entry) bool {
	ctx, cancel := context.WithTimeout(q.ctx, displaceTimeout)
	defer cancel()
	known, _ := q.crowds.LoadOrStore(e.Version.Model, &crowd{})
	c := known.(*crowd)
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > countsLife {
		c.counts, _ = queue.Counts(ctx, q.conn.JS, e.address.Source().Stream) // Without them, nobody gives way.
		c.read = time.Now()
	}
	for {
		loser, found := victim(c.counts, e.address.Subqueue)
		if !found || !e.mayDisplace() {
			return false
		}
		err := q.removeNewest(ctx, queue.Address{Lane: infer.Live, Model: e.Version.Model, Subqueue: loser})
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			c.counts[loser]--
			c.counts[e.address.Subqueue]++
			return err == nil
		}
		delete(c.counts, loser)
	}
}

// mayDisplace counts a try.
func (e *entry) mayDisplace() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.displacements++
	return e.state == sent && e.displacements <= maxDisplaced
}

// removeNewest tells the caller first, so that it does not wait in vain if this process dies in between.
func (q *Queue) removeNewest(ctx context.Context, from queue.Address) error {
	stream, err := q.conn.JS.Stream(ctx, from.Source().Stream)
	if err != nil {
		return err
	}
	msg, err := stream.GetLastMsgForSubject(ctx, from.Subject(infer.Live, from.Model))
	if err != nil {
		return err
	}
	envelope, _ := wire.DecodeEnvelope(msg.Data) // Nobody waits for one that cannot be read.
	for _, request := range envelope.Requests {
		if _, foreign := strconv.ParseUint(request.ID, 36, 64); foreign == nil { // Only such an ID is known to fit a subject.
			err = errors.Join(err, q.conn.NATS.PublishMsg(&nats.Msg{
				Subject: wire.InboxPrefix(envelope.Inbox) + request.ID, Header: nats.Header{wire.HeaderDisplaced: {"true"}},
				Data: []byte(`{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"}}`),
			}))
		}
	}
	if err == nil {
		_ = stream.DeleteMsg(ctx, msg.Sequence) // Its caller, or a replica, may have been first.
	}
	return err
}

// displaced takes the word that another request has this one's place.
func (e *entry) displaced() {
	e.queue.holdBack(e.address)
	err := e.errGaveWay()
	e.mu.Lock()
	waits := e.state == sent || e.state == queued
	again := waits && e.WaitForRoom && !e.InSession()
	if again {
		e.resent = true
		e.retry(err)
	}
	e.mu.Unlock()
	if waits && !again {
		e.to.Fail(err)
	}
}

func (e *entry) errGaveWay() error {
	return infer.Errorf(infer.QueueFull, "the queue of model %q is full, and this request gave way to one of a higher priority, or of a key with fewer waiting", e.Version.Model)
}

func (q *Queue) holdBack(a queue.Address) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	held := map[queue.Address]time.Time{}
	if before := q.heldBack.Load(); before != nil {
		maps.Copy(held, *before)
	}
	maps.DeleteFunc(held, func(_ queue.Address, until time.Time) bool { return now.After(until) })
	held[a] = now.Add(holdBack)
	q.heldBack.Store(&held)
}

func (q *Queue) holdsBack(a queue.Address) bool {
	held := q.heldBack.Load()
	return held != nil && time.Now().Before((*held)[a])
}
