package child

import (
	"context"
	"sync"
	"sync/atomic"
)

// A host without a mux answers each call before it reads the next. Between two runs its model would thus be idle for
// a round trip, and for all that the replica does with the answers. So a run that arrives during another follows it: its
// frame is written at once, and lies in the socket until the host is ready for it.
//
// In all else the follower waits until the run before it has ended. Only then does it read the socket, start its timeout and
// heed its context. So just one run is ever timed, interrupted or blamed. If the one before has ended the process, the
// follower has not begun, and is sent to the next process as if for the first time.

// order lines up the runs of a host without a mux.
type order struct {
	mu sync.Mutex // guards last
	// last is nil while there is no run.
	last *place
}

// place is one run's in the order.
type place struct {
	ended chan struct{}
	// followable is the child that has the run's whole frame, once another may be written behind it.
	followable atomic.Pointer[child]
	// followed is set before that is written.
	followed atomic.Bool
}

// join returns a place, which must be left, and the one before it, if there is one.
func (o *order) join() (own, before *place) {
	own = &place{ended: make(chan struct{})}
	o.mu.Lock()
	defer o.mu.Unlock()
	before, o.last = o.last, own
	return own, before
}

func (o *order) leave(own *place) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last == own {
		o.last = nil
	}
	close(own.ended)
}

// follow waits for the run before this one. It returns the child that has this one's frame by then and its call, or else nil.
func follow(ctx context.Context, before *place, r request) (*child, posted) {
	if r.awaitLoad != nil {
		defer r.awaitLoad()() // This wait is no more the run's own time than a load is.
	}
	c := before.followable.Load()
	if c == nil || r.kind != kindPredict {
		<-before.ended
		return nil, posted{}
	}
	before.followed.Store(true)
	call := c.post(ctx, r)
	<-before.ended
	if call.err != nil {
		c.broken.Store(true) // It may have a part of the frame.
		c.explain(call.err)
	}
	if c.broken.Load() {
		c.forget(call, true)
		return nil, posted{}
	}
	return c, call
}

// begun is called when a child has the run's frame, and nothing before it. A new process is not followed until it
// has answered once, so a batch that has crashed one is tried again by itself.
func (p *place) begun(c *child, r request) {
	if c.answered && r.kind == kindPredict {
		p.followable.Store(c)
	}
	if len(r.jobs) > 0 && r.jobs[0].Begun != nil {
		r.jobs[0].Begun()
	}
}
