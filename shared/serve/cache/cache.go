// Package cache is the transport that answers a request with what an identical one got, for versions that ask for that.
//
// Each caller keeps its own answers in memory: a gateway those of outside callers, an ensemble's replica those of its steps.
//
// # What makes an answer safe to give again
//
// The key (key.go) has all that a request says. What it cannot have is which models will take part, since an ensemble's replica draws
// its steps' versions and a model's code calls whatever it likes. So the request asks for its infer.Sources, which the replicas
// add up on the way back. An answer is kept only if those are what this process's copy of the registry would have chosen, so one
// from a replica that is behind or ahead of a push is not. It is given again only while the registry says the same of them (basis.go).
//
// Identical requests that arrive before the answer share a flight (flight.go).
//
// # Lock order
//
// flight.mu lies between the call's lock and those of the next transport. Cache.mu is below it, and is held for nothing else.
package cache

import (
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// sweepInterval is how often the memory of what has expired or been replaced is freed.
const sweepInterval = 5 * time.Second

// State is the models that are active together, as a registry.State is. Equal values are the same state.
type State interface {
	ID() string
	Model(name string) (*spec.Model, bool)
	Has(revision string) bool
}

// Cache wraps a transport.
type Cache struct {
	next  transport.Transport
	state func() (_ State, current bool)

	mu sync.Mutex // guards the rest
	// shelves has the answers by revision. The sweeper runs while there is any.
	shelves map[string]*shelf
	sweeper *time.Timer
	// flights has those that a request may join.
	flights map[key]*flight
}

// New returns an empty cache. state gives what is active, and whether the process would have heard of a later push.
func New(next transport.Transport, state func() (_ State, current bool)) *Cache {
	c := &Cache{next: next, state: state, shelves: map[string]*shelf{}, flights: map[key]*flight{}}
	c.sweeper = time.AfterFunc(sweepInterval, c.sweep)
	c.sweeper.Stop()
	return c
}

// Close frees the answers. The deliveries must have been closed before.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweeper.Stop()
	clear(c.shelves)
}

// Send answers from memory, joins an identical request, or passes the request on.
func (c *Cache) Send(request *transport.Request, to transport.Receiver) transport.Delivery {
	if request.Version.Cache == nil {
		return c.next.Send(request, to)
	}
	state, usable := c.usable(request)
	if !usable {
		countUse(request, infer.Miss)
		return c.next.Send(request, to)
	}
	for k := keyOf(request); ; {
		kept, f := c.find(k, request, state)
		switch {
		case kept != nil:
			countUse(request, infer.Hit)
			go answer(to, asHit(request, kept.frame))
			return settled{}
		case f == nil:
			return c.next.Send(request, to)
		}
		// It fails if the flight has ended meanwhile, and then its answer may be there.
		if w := f.join(request, to); w != nil {
			return w
		}
	}
}

// Holds reports whether a request would be answered from memory, and so need not be refused for its model's load.
func (c *Cache) Holds(request *transport.Request) bool {
	if request.Version.Cache == nil {
		return false
	}
	state, usable := c.usable(request)
	if !usable {
		return false
	}
	k := keyOf(request)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookUp(k, request, state) != nil
}

// usable reports whether the request may have to do with the cache at all. One that belongs to another push than the latest may not.
func (c *Cache) usable(request *transport.Request) (State, bool) {
	v, use := request.Version, request.CacheUse()
	if !v.Repeatable(&request.Request) || use == infer.NoStore || use == infer.SharedOnly && !v.Cache.Shared {
		return nil, false
	}
	state, current := c.state()
	if push := request.Headers[infer.HeaderPush]; !current || push != "" && push != state.ID() {
		return nil, false
	}
	return state, state.Has(v.Revision)
}

// find returns a kept answer, or else the flight to join. A shadow's copy gets no flight, since no real call may depend on one.
func (c *Cache) find(k key, request *transport.Request, state State) (*entry, *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kept := c.lookUp(k, request, state); kept != nil || request.IsCopy() {
		return kept, nil
	}
	f, refreshes := c.flights[k], request.CacheUse() == infer.NoCache
	// Only its answer will tell whether a push since its start concerns a flight.
	if f == nil || f.state != state || refreshes {
		f = &flight{cache: c, key: k, state: state, refreshes: refreshes, waiters: map[*waiter]struct{}{}}
		c.flights[k] = f
	}
	return nil, f
}

// lookUp is called with c.mu held.
func (c *Cache) lookUp(k key, request *transport.Request, state State) *entry {
	s := c.shelves[request.Version.Revision]
	if s == nil || request.CacheUse() == infer.NoCache {
		return nil
	}
	return s.get(k, state, time.Now())
}

// land ends a flight, and keeps its answer unless that is nil. A flight that a later one has replaced keeps nothing, since its answer may be the older.
func (c *Cache) land(f *flight, request *transport.Request, e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[f.key] != f {
		return
	}
	delete(c.flights, f.key)
	if request == nil {
		return
	}
	v := request.Version
	s := c.shelves[v.Revision]
	if s != nil && f.refreshes {
		s.forget(f.key)
	}
	if e == nil {
		return
	}
	if s == nil {
		if len(c.shelves) == 0 {
			c.sweeper.Reset(sweepInterval)
		}
		s = newShelf(v.Cache.MaxBytes, &request.Gauges.CacheBytes)
		c.shelves[v.Revision] = s
	}
	s.put(e)
}

func (c *Cache) sweep() {
	state, _ := c.state()
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for revision, s := range c.shelves {
		s.dropExpired(now)
		if s.bytes == 0 || !state.Has(revision) {
			s.charge(-s.bytes)
			delete(c.shelves, revision)
		}
	}
	if len(c.shelves) > 0 {
		c.sweeper.Reset(sweepInterval)
	}
}

func countUse(request *transport.Request, result infer.CacheResult) {
	if !request.InSession() {
		request.Gauges.Cached(request.Version.Number, result)
	}
}

// asHit is an answer for a request that did not pay for it. It has no tokens and no steps, since nothing was computed.
func asHit(request *transport.Request, frame wire.Frame) wire.Frame {
	report := &infer.Report{Version: request.Version.Number, Cached: true}
	if frame.Report != nil {
		report.Members, report.Sources, report.Parameters = frame.Report.Members, frame.Report.Sources, frame.Report.Parameters
	}
	frame.Report, frame.Outputs = report, slices.Clone(frame.Outputs)
	return frame
}

func answer(to transport.Receiver, frame wire.Frame) {
	accepted := to.Receive(transport.Frame{Frame: frame})
	if accepted {
		to.Answer(frame)
	}
}

// settled is the Delivery of a request that is answered from memory.
type settled struct{}

func (settled) Signal(wire.Signal)                     {}
func (settled) Status() (arrived bool, obstacle error) { return true, nil }
func (settled) Close(bool)                             {}
