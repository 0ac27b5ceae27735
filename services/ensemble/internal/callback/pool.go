// Package callback runs the work that follows a finished step.
package callback

import (
	"sync"
	"sync/atomic"
)

// Pool takes callbacks off the goroutine that receives replies, while it keeps up.
// Under overload that goroutine does the work itself, so nothing waits without bound.
type Pool struct {
	queue   chan entry
	closing chan struct{}
	workers sync.WaitGroup
}

type entry struct {
	callback func()
	waiting  *atomic.Int64
}

// NewPool starts the workers.
func NewPool(workers int) *Pool {
	p := &Pool{queue: make(chan entry, workers), closing: make(chan struct{})}
	for range workers {
		p.workers.Go(p.work)
	}
	return p
}

func (p *Pool) work() {
	for {
		select {
		case e := <-p.queue:
			e.waiting.Add(-1)
			e.callback()
		case <-p.closing:
			return
		}
	}
}

// Run gives callback to the pool, and counts it in waiting until a worker takes it.
// If as many are already waiting as there are workers, it runs callback itself.
func (p *Pool) Run(waiting *atomic.Int64, callback func()) {
	waiting.Add(1)
	select {
	case p.queue <- entry{callback, waiting}:
	default:
		waiting.Add(-1)
		callback()
	}
}

// Close stops the workers once every request has ended. Callbacks of steps that lost a race with the end may be dropped.
func (p *Pool) Close() {
	close(p.closing)
	p.workers.Wait()
}
