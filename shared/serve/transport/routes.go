package transport

import (
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
)

const (
	// urgentQuery is how often a caller asks for room while it finds none.
	urgentQuery = 50 * time.Millisecond
	// routeLife is how long after a version's last call its replicas are still asked. An idle mesh is silent.
	routeLife = 10 * time.Second
	// A replica gets no more requests once it has been silent for grantLife, and loses those that it has after
	// maxLinkSilence. That is noticed within wire.AckWait, which is how long a queue waits for a replica.
	grantLife      = 2*wire.RoomInterval + wire.RoomInterval/2
	maxLinkSilence = wire.AckWait - wire.RoomInterval
	// maxTransit is how long a request may take to its replica. If that does not have it by then, it is taken for lost.
	maxTransit = time.Second
	// bundleAfter is how many requests a replica must have before the next goes by the outbox, which costs a lone one time.
	bundleAfter = 2
	// maxLinkBytes keeps what is on its way to one replica well within the broker's buffer for a connection.
	maxLinkBytes = 8 << 20
)

// route is what a caller knows of a version's replicas in other processes.
type route struct {
	key                 spec.VersionKey
	links               []*link
	opened, used, asked time.Time
	// nearUsed is a link's used, for the replica in this process.
	nearUsed time.Time
}

// link is one of those replicas.
type link struct {
	route            *route
	replica, subject string
	// bounceSubject is where the broker says that nobody listens to subject.
	bounceSubject string
	// room is the replica's last word, less what has been sent since.
	room wire.Room
	// used is when the replica was last chosen for its load.
	heard, used time.Time
	// requests and bytes are out.
	requests, bytes int
	// reads means that the replica has opened this process's shared memory. opened is the ID of the replica's, if this process has opened that.
	reads  bool
	opened string
}

// compareLoads compares the parts of two replicas' room that are in use.
func compareLoads(a, b wire.Room) int { return a.Held*(b.Held+b.Free) - b.Held*(a.Held+a.Free) }

// useRoute is called with d.mu held.
func (d *Direct) useRoute(key spec.VersionKey, now time.Time) *route {
	r := d.routes[key]
	if r == nil {
		r = &route{key: key, opened: now}
		d.routes[key] = r
	}
	r.used = now
	return r
}

// choose sets p.far if a replica elsewhere suits better than the one in this process, which has the given room.
// It returns a query if one is due.
func (d *Direct) choose(p *passage, near wire.Room, preferred preference) *wire.RoomQuery {
	now := p.Began
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.useRoute(p.Version.Key(), now)
	if l, f := r.pick(p, near, preferred); l != nil {
		l.room.Free, l.room.Held = l.room.Free-1, l.room.Held+1
		p.shared, p.bundled = f.shared, !f.shared && l.requests >= bundleAfter && f.size <= wire.MaxBundlePart
		l.requests, l.bytes = l.requests+1, l.bytes+f.size
		p.far, p.size, d.abroad[p.id] = l, f.size, p
	}
	if r.asked.IsZero() || p.far == nil && near.Free == 0 && now.Sub(r.asked) > urgentQuery {
		r.asked = now
		return d.query(r)
	}
	return nil
}

// pick returns nil to leave the request to the replica in this process, or to the queue. That replica wins a tie, as it is
// the cheapest to reach. But a conversation stays where it begins, so for one it only takes its turn among the others.
func (r *route) pick(p *passage, near wire.Room, preferred preference) (*link, form) {
	now, converses := p.Began, affinity.Key(&p.Request.Request) != ""
	if len(r.links) == 0 || near.Free > 0 && (preferred.near || near.Held == 0 && !converses) {
		return nil, form{}
	}
	if i := slices.Index(r.links, preferred.far); i >= 0 {
		if l, f := leastLoaded(r.links[i:i+1], p, now); l != nil {
			return l, f
		}
	}
	l, f := leastLoaded(r.links, p, now)
	if l == nil {
		return nil, form{}
	}
	if order := compareLoads(l.room, near); near.Free == 0 || order < 0 || order == 0 && converses && l.used.Before(r.nearUsed) {
		l.used = now
		return l, f
	}
	r.nearUsed = now
	return nil, form{}
}

// leastLoaded lets replicas that are equally loaded alternate. It returns nil if none has room.
func leastLoaded(links []*link, p *passage, now time.Time) (best *link, bestForm form) {
	plain, sharing := p.forms()
	for _, l := range links {
		f := plain
		if l.reads {
			f = sharing
		}
		if !f.fits || l.room.Free <= 0 || l.bytes+f.size > maxLinkBytes || now.Sub(l.heard) > grantLife {
			continue
		}
		if best == nil {
			best, bestForm = l, f
		} else if order := compareLoads(l.room, best.room); order < 0 || order == 0 && l.used.Before(best.used) {
			best, bestForm = l, f
		}
	}
	return best, bestForm
}

// query is called with d.mu held.
func (d *Direct) query(r *route) *wire.RoomQuery {
	query := &wire.RoomQuery{Inbox: d.inbox, Process: d.process.ID(), Version: r.key.Number, Replicas: len(r.links) + len(d.process.Replicas(r.key.Model))}
	query.Memory = d.process.Memory.Address()
	for _, l := range r.links {
		if l.opened != "" {
			query.Reads = append(query.Reads, l.opened)
		}
	}
	return query
}

// land ends the wait for a replica in another process, and returns nil if that has ended before. room is its word, if it has replied.
func (d *Direct) land(id string, room *wire.Room) *passage {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.abroad[id]
	if p == nil {
		return nil
	}
	d.forget(p)
	if room != nil {
		p.far.hear(*room)
	}
	return p
}

// begin notes that a replica in another process is at work on a stream, and returns nil if that has ended or was recalled before.
func (d *Direct) begin(id string) *passage {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.abroad[id]
	if p == nil || !p.Stream {
		return nil
	}
	if !p.begun {
		p.far.bytes -= p.size
		p.begun, p.size = true, 0
	}
	return p
}

// forget is called with d.mu held.
func (d *Direct) forget(p *passage) {
	delete(d.abroad, p.id)
	p.far.requests, p.far.bytes = p.far.requests-1, p.far.bytes-p.size
}

// hear allows for requests that were on their way when the replica spoke, as far as they show.
func (l *link) hear(room wire.Room) {
	unseen := max(l.requests-room.Held, 0)
	l.room, l.heard = wire.Room{Free: room.Free - unseen, Held: room.Held + unseen}, time.Now()
}

func (d *Direct) receiveGrant(body []byte) {
	grant, err := wire.DecodeGrant(body)
	if err != nil {
		d.queue.log.Warn("ignoring a grant", "error", err)
		return
	}
	if grant.Gone {
		d.abandon(func(l *link) bool { return l.replica == grant.Replica })
		return
	}
	if grant.Near {
		d.endSeek(grant.Seeker, preference{near: true})
		return
	}
	l := d.noteGrant(grant)
	if grant.Seeker != "" {
		d.endSeek(grant.Seeker, preference{far: l})
	}
	if grant.Audit == 0 {
		return
	}
	// A replica answers before it forgets a request, and its messages keep their order. So
	// if it does not list one that has had time to arrive, that or its answer was lost.
	slices.Sort(grant.Requests)
	d.recall(func(p *passage) bool {
		_, held := slices.BinarySearch(grant.Requests, p.id)
		return p.far == l && !held && p.Began.Sub(d.started) < grant.Audit-maxTransit
	})
}

// noteGrant returns the replica's link, or nil if the version is no longer in use.
func (d *Direct) noteGrant(grant wire.Grant) *link {
	opened := d.process.Memory.Open(grant.Memory)
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.routes[spec.VersionKey{Model: grant.Model, Number: grant.Version}]
	if r == nil {
		return nil
	}
	i := slices.IndexFunc(r.links, func(l *link) bool { return l.replica == grant.Replica })
	if i < 0 {
		i = len(r.links)
		r.links = append(r.links, &link{
			route: r, replica: grant.Replica, subject: wire.DirectSubject(grant.Replica, grant.Version), bounceSubject: wire.InboxPrefix(d.inbox) + grant.Replica,
		})
	}
	l := r.links[i]
	l.hear(grant.Room)
	l.reads = grant.Reads
	if !opened {
		l.opened = ""
	} else if l.opened == "" {
		l.opened, r.asked = grant.Memory.ID, time.Time{} // The next request tells the replica.
	}
	return l
}

// abandon drops links, and queues what is out on them. A replica that answers again gets a new one.
func (d *Direct) abandon(gone func(*link) bool) {
	dropped := map[*link]bool{}
	d.mu.Lock()
	for _, r := range d.routes {
		r.links = slices.DeleteFunc(r.links, func(l *link) bool {
			if gone(l) {
				dropped[l] = true
			}
			return dropped[l]
		})
	}
	d.mu.Unlock()
	if len(dropped) > 0 {
		d.recall(func(p *passage) bool { return dropped[p.far] })
	}
}

// recall takes requests from their replicas in other processes and queues them, the oldest first.
// It leaves a stream that has begun, which goes on, or is ended by its session when the replica falls silent.
func (d *Direct) recall(lost func(*passage) bool) {
	var recalled []*passage
	d.mu.Lock()
	for _, p := range d.abroad {
		if !p.begun && lost(p) {
			d.forget(p)
			recalled = append(recalled, p)
		}
	}
	d.mu.Unlock()
	slices.SortFunc(recalled, func(a, b *passage) int { return a.Began.Compare(b.Began) })
	for _, p := range recalled {
		p.withdraw()
		p.enqueue(p.Request)
	}
}

// tend is called every wire.RoomInterval. It gives up on silent replicas, and asks the others for room.
func (d *Direct) tend() {
	now := time.Now()
	d.abandon(func(l *link) bool { return now.Sub(l.heard) > maxLinkSilence })
	queries, overdue := map[spec.VersionKey]*wire.RoomQuery{}, map[*route]bool{}
	d.mu.Lock()
	for _, p := range d.abroad {
		if p.begun {
			p.far.route.used = now
		} else if now.Sub(p.Began) > maxTransit {
			overdue[p.far.route] = true
		}
	}
	for key, r := range d.routes {
		if !overdue[r] && now.Sub(r.used) > routeLife {
			delete(d.routes, key)
			continue
		}
		r.asked, queries[key] = now, d.query(r)
		if overdue[r] {
			queries[key].Audit = now.Sub(d.started)
		}
	}
	d.mu.Unlock()
	for key, query := range queries {
		d.publish(wire.RoomSubject(key.Model), query)
	}
}
