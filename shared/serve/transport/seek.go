package transport

import (
	"encoding/json"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
)

const (
	// maxSeek is how long a turn waits to hear of the replica that ran the one before. It passes only if that
	// is frozen or a message is lost, and is short beside the time that another needs to read the conversation anew.
	maxSeek = 200 * time.Millisecond
	// grantTime is how long after a version's first call its replicas are expected to have answered.
	grantTime = 20 * time.Millisecond
	// seekBounce follows the inbox's prefix, and precedes a request's ID, where the broker says that no replica remembers its turn.
	seekBounce = "_seek"
)

// preference is the replica that has run a conversation's last turn. The zero value is none.
type preference struct {
	near bool
	far  *link
}

// awaitGrants holds back a turn that follows a version's first call closely, and reports whether it has. A burst
// would otherwise go to whichever replica answers first, and its conversations would stay there. p.mu is held.
func (p *passage) awaitGrants() bool {
	if affinity.Key(&p.Request.Request) == "" {
		return false
	}
	d := p.direct
	var wait time.Duration
	d.mu.Lock()
	if r := d.routes[p.Version.Key()]; r != nil {
		wait = grantTime - time.Since(r.opened)
	}
	d.mu.Unlock()
	if wait <= 0 {
		return false
	}
	time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.closed {
			return
		}
		underWay := p.seek() || p.depart(preference{})
		if !underWay {
			p.queued = d.queue.Send(p.Request, p.to)
		}
	})
	return true
}

// seek asks which replica has run the turn before the request's, and reports whether the request now waits for that. p.mu is held.
func (p *passage) seek() bool {
	d := p.direct
	if p.PreviousTurn == "" || d.conn.Cut() {
		return false
	}
	query, all := d.beginSeek(p)
	if all != nil {
		d.publish(wire.RoomSubject(p.Version.Model), all)
	}
	if query == nil {
		return false
	}
	p.seekLimit = time.AfterFunc(maxSeek, func() { d.endSeek(p.id, preference{}) })
	body, _ := json.Marshal(query) // It always encodes.
	// If it cannot be sent, the timer ends the wait.
	_ = d.conn.NATS.PublishRequest(wire.TurnSubject(p.Version.Model, p.PreviousTurn), wire.InboxPrefix(d.inbox)+seekBounce+p.id, body)
	return true
}

// beginSeek returns no query if there is only one replica. all is a query for every replica, if one is due.
func (d *Direct) beginSeek(p *passage) (query, all *wire.RoomQuery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.useRoute(p.Version.Key(), p.Began)
	if r.asked.IsZero() {
		r.asked, all = p.Began, d.query(r)
	}
	query = d.query(r)
	if query.Replicas == 1 && p.Began.Sub(r.opened) > wire.RoomInterval {
		return nil, all
	}
	query.Seeker, d.seeking[p.id] = p.id, p
	return query, all
}

// endSeek sends a request on its way, unless it no longer waits.
func (d *Direct) endSeek(id string, preferred preference) {
	d.mu.Lock()
	p := d.seeking[id]
	delete(d.seeking, id)
	d.mu.Unlock()
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seekLimit.Stop()
	if p.closed {
		return
	}
	departed := p.depart(preferred)
	if !departed {
		p.queued = d.queue.Send(p.Request, p.to)
	}
}
