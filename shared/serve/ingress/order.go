package ingress

import (
	"context"
	"sync"
)

// Order lets requests run at the same time and still be answered one after another. An API has each request join a
// line, named by a key, in the order of arrival. The request's own goroutine then waits for its place, answers, and
// leaves. A line is only a chain of channels, each closed by the request ahead, and is forgotten when it is empty.
// The zero value is ready to use.
type Order[K comparable] struct {
	mu sync.Mutex // guards last
	// last closes when the latest request of a line has left.
	last map[K]chan struct{}
}

// Place is a request's place in a line. The zero value is in no line, and never waits.
type Place[K comparable] struct {
	order       *Order[K]
	key         K
	ahead, left chan struct{}
}

// Join puts a request at the end of a line. It must Leave, or those behind it wait forever.
func (o *Order[K]) Join(key K) Place[K] {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last == nil {
		o.last = map[K]chan struct{}{}
	}
	place := Place[K]{order: o, key: key, ahead: o.last[key], left: make(chan struct{})}
	o.last[key] = place.left
	return place
}

// Wait reports true once the request ahead has left, and false if ctx ends first.
func (p Place[K]) Wait(ctx context.Context) bool {
	if p.ahead == nil {
		return true
	}
	select {
	case <-p.ahead:
		return true
	case <-ctx.Done():
		return false
	}
}

// Leave lets the next request of the line be answered.
func (p Place[K]) Leave() {
	if p.order == nil {
		return
	}
	close(p.left)
	p.order.mu.Lock()
	defer p.order.mu.Unlock()
	if p.order.last[p.key] == p.left {
		delete(p.order.last, p.key)
	}
}
