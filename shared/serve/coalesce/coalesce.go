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

// New returns a buffer that calls flush with the items of one key, in their order, from one goroutine at a time.
// flush must not keep the slice.
func New[K comparable, T any](flush func(K, []T)) *Buffer[K, T] {
	return &Buffer[K, T]{flush: flush, items: map[K][]T{}}
}

// Add does not block. Whoever adds must bound the items that are out.
func (b *Buffer[K, T]) Add(key K, item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	items := b.items[key]
	if items == nil {
		if spare, ok := b.spares.Get().(*[]T); ok {
			items = (*spare)[:0]
		}
	}
	b.items[key] = append(items, item)
	if b.drained == nil {
		b.drained = make(chan struct{})
		go b.drain()
	}
}

// Wait returns when all that was added before has been flushed.
func (b *Buffer[K, T]) Wait() {
	b.mu.Lock()
	drained := b.drained
	b.mu.Unlock()
	if drained != nil {
		<-drained
	}
}

func (b *Buffer[K, T]) drain() {
	for {
		runtime.Gosched()
		items := b.take()
		if items == nil {
			return
		}
		for key, some := range items {
			b.flush(key, some)
			clear(some)
			b.spares.Put(&some)
		}
	}
}

// take ends the flusher if there is nothing.
func (b *Buffer[K, T]) take() map[K][]T {
	b.mu.Lock()
	defer b.mu.Unlock()
	items := b.items
	if len(items) == 0 {
		close(b.drained)
		b.drained = nil
		return nil
	}
	b.items = map[K][]T{}
	return items
}
