package transport

import (
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// invitationTime is how long after a request began its answer's invitation holds.
	invitationTime = 500 * time.Millisecond
	// bundledPart is the part of a queue's bound that a process may have out and still send bundles.
	bundledPart = 8
)

// invitations decides which requests may go in bundles. A replica asks for bundles in its answers when it gets several
// requests at once and is quick to run them. But a queue's bound and its lag count messages, so bundles would hide a
// backlog. An invitation therefore runs from the start of the request that earned it: once answers are slow, it has
// expired by the time it arrives, and requests go alone again. They do so too when many are out.
type invitations map[spec.VersionKey]invitation

type invitation struct {
	out   int64
	until time.Time
}

// enter counts a request in, and reports whether it may be bundled.
func (all invitations) enter(v *spec.Version, began time.Time) bool {
	i := all[v.Key()]
	i.out++
	all[v.Key()] = i
	return began.Before(i.until) && i.out <= v.Queue.MaxRequests/bundledPart
}

// leave counts a request out. invited says whether its answer asked for bundles.
func (all invitations) leave(v *spec.Version, began time.Time, invited bool) {
	i := all[v.Key()]
	i.out--
	if until := began.Add(invitationTime); invited && until.After(i.until) {
		i.until = until
	}
	if i.out == 0 && began.After(i.until) {
		delete(all, v.Key())
	} else {
		all[v.Key()] = i
	}
}

// bundle is one message with several requests, which spares the broker most of its work for each. Only a request's
// first try goes in one. The message is withdrawn only by the last of its requests, since the others still need it.
type bundle struct {
	token   string
	entries []*entry
	// remaining counts the entries that have neither closed nor been sent again.
	remaining atomic.Int32
}

func (e *entry) fitsBundle() bool {
	return !e.InSession() && !e.Version.Ordered && tensor.DataSize(e.Inputs) <= wire.MaxBundlePart
}

// sendBundles publishes the requests that the outbox has coalesced, in bundles of one batch at most.
func (q *Queue) sendBundles(v *spec.Version, entries []*entry) {
	maxRows := wire.MaxBundleRequests
	if v.Batch != nil {
		maxRows = v.Batch.MaxRows
	}
	// The entries stay locked until they are published, since one that is closed gives up its inputs.
	var locked []*entry
	envelope := wire.Envelope{Inbox: q.inbox, Requests: make([]wire.Request, 0, min(len(entries), maxRows))}
	rows, size, maxSize := 0, 0, min(payload.Room(q.conn), wire.MaxBundleSize)-envelope.Size()
	for _, e := range entries {
		e.mu.Lock()
		if e.state != unsent {
			e.mu.Unlock()
			continue
		}
		request := e.encodable()
		ownRows, ownSize := 1, request.Size()
		if v.Batch != nil && len(request.Inputs) > 0 {
			ownRows = max(request.Inputs[0].Rows(), 1)
		}
		if rows+ownRows > maxRows || size+ownSize > maxSize || len(locked) == wire.MaxRequests {
			q.sendLocked(locked, envelope)
			locked, envelope.Requests, rows, size = nil, envelope.Requests[:0], 0, 0
		}
		rows, size = rows+ownRows, size+ownSize
		locked, envelope.Requests = append(locked, e), append(envelope.Requests, request)
	}
	q.sendLocked(locked, envelope)
}

// sendLocked publishes the entries' envelope, or else each request alone, and unlocks them.
func (q *Queue) sendLocked(entries []*entry, envelope wire.Envelope) {
	bundled := len(entries) > 1 && !q.conn.Cut()
	if bundled {
		bundled = q.publishBundle(entries, envelope)
	}
	for _, e := range entries {
		if !bundled {
			e.send()
		}
		e.mu.Unlock()
	}
}

func (q *Queue) publishBundle(entries []*entry, envelope wire.Envelope) bool {
	ackSubject, token := q.newToken()
	b, first := &bundle{token: token, entries: entries}, entries[0]
	b.remaining.Store(int32(len(entries)))
	q.mu.Lock()
	q.bundles[token] = b
	q.mu.Unlock()
	epoch, subject := q.conn.Epoch(), wire.LiveSubject(first.Version.Model, first.Version.Number)
	if err := q.conn.Send(subject, ackSubject, envelope.EncodeIn); err != nil {
		q.takeBundle(token)
		return false
	}
	first.Gauges.Bundled.Add(int64(len(entries) - 1))
	for _, e := range entries {
		e.bundle, e.epoch = b, epoch
		e.setState(sent)
	}
	return true
}

// takeBundle ends the wait for a bundle's acknowledgement. It returns nil if that has ended before.
func (q *Queue) takeBundle(token string) *bundle {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.bundles[token]
	delete(q.bundles, token)
	return b
}

// acknowledged passes the queue's answer to the entries that are still in the bundle.
func (b *bundle) acknowledged(msg *nats.Msg) {
	refused := broker.NoResponders(msg) || isRefusal(msg.Data)
	for _, e := range b.entries {
		e.mu.Lock()
		switch {
		case e.bundle != b:
		case refused:
			e.leaveBundle()
			e.send() // Alone it may fit, and otherwise gets a refusal of its own.
		default:
			e.pubAck = msg.Data
			e.setState(queued)
		}
		e.mu.Unlock()
	}
}

// leaveBundle reports whether the entry's message is of no more use to any other. e.mu is held.
func (e *entry) leaveBundle() (last bool) {
	b := e.bundle
	if b == nil {
		return true
	}
	e.bundle = nil
	remaining := b.remaining.Add(-1)
	if remaining == 0 {
		e.Gauges.Bundled.Add(int64(1 - len(b.entries)))
		e.queue.takeBundle(b.token)
	}
	return remaining == 0
}
