// Package coalesce gathers what goroutines hand in at about the same time, so that it can be sent as one.
package coalesce

import (
	"runtime"
	"sync"
)

// Buffer waits for no timer. It only lets the goroutines that are ready run first, so
// it gathers much when the CPUs are busy, and costs next to no time when they are not.
type Buffer[K comparable, T any] struct {
	flush  func(K, []T)
	spares sync.Pool

	mu    sync.Mutex // guards the rest
	items map[K][]T
	// drained is nil unless the flusher runs, and closes when it ends.
	drained chan struct{}
}

// New returns a pile that calls flush with the items of one key, in their order, from one goroutine at a time.
// flush must not keep the slice.
func New[K comparable, T any](flush func(K, []T)) *Buffer[K, T] {
	return &Buffer[K, T]{flush: flush, items: map[K][]T{}}
}

// Add does not block. Whoever adds must bound the items that are out.
func (p *Buffer[K, T]) Add(key K, item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := p.items[key]
	if items == nil {
		if spare, ok := p.spares.Get().(*[]T); ok {
			items = (*spare)[:0]
		}
	}
	p.items[key] = append(items, item)
	if p.drained == nil {
		p.drained = make(chan struct{})
		go p.drain()
	}
}

// Wait returns when all that was added before has been flushed.
func (p *Buffer[K, T]) Wait() {
	p.mu.Lock()
	drained := p.drained
	p.mu.Unlock()
	if drained != nil {
		<-drained
	}
}

func (p *Buffer[K, T]) drain() {
	for {
		runtime.Gosched()
		items := p.take()
		if items == nil {
			return
		}
		for key, some := range items {
			p.flush(key, some)
			clear(some)
			p.spares.Put(&some)
		}
	}
}

// take ends the flusher's turn if there is nothing.
func (p *Buffer[K, T]) take() map[K][]T {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := p.items
	if len(items) == 0 {
		close(p.drained)
		p.drained = nil
		return nil
	}
	p.items = map[K][]T{}
	return items
}
