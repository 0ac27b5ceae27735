// Package callback runs the work that follows a finished step.
package callback

import (
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// WaitingPerWorker bounds the callbacks that wait. A model answers a whole batch at once, and must get rid of all of that.
const WaitingPerWorker = 256

// Pool takes callbacks off the goroutine that brings a reply, while it keeps up. That is the one that receives
// all replies, or on the direct lane within a process the model's own, which can then begin its next batch.
// Under overload that goroutine does the work itself, so nothing waits without bound.
type Pool struct {
	queue   chan entry
	closing chan struct{}
	workers sync.WaitGroup
}

type entry struct {
	callback func()
	gauges   *status.Gauges
}

// NewPool starts the workers. With none, every callback runs inline.
func NewPool(workers int) *Pool {
	p := &Pool{queue: make(chan entry, workers*WaitingPerWorker), closing: make(chan struct{})}
	for range workers {
		p.workers.Go(p.work)
	}
	return p
}

func (p *Pool) work() {
	for {
		select {
		case e := <-p.queue:
			e.gauges.CallbacksWaiting.Add(-1)
			e.callback()
		case <-p.closing:
			return
		}
	}
}

// inOrder reports whether a model's answers come in an order that its callbacks must keep.
// A model that runs one request at a time answers in the order it was asked.
func inOrder(v *spec.Version) bool {
	oneAtATime := v.Batch == nil && v.Instances == 1 && v.Runtime != spec.RuntimeEnsemble
	return v.Sequence != nil || v.Ordered || v.Streaming || oneAtATime
}

// Run runs the callback of a call to v, and counts it in the ensemble's gauges. It uses the calling
// goroutine where order matters, and when the pool is backed up.
func (p *Pool) Run(v *spec.Version, gauges *status.Gauges, callback func()) {
	if inOrder(v) {
		gauges.CallbacksOrdered.Add(1)
		callback()
		return
	}
	gauges.CallbacksWaiting.Add(1)
	select {
	case p.queue <- entry{callback, gauges}:
		gauges.CallbacksPooled.Add(1)
	default:
		gauges.CallbacksWaiting.Add(-1)
		gauges.CallbacksInline.Add(1)
		callback()
	}
}

// Close stops the workers once every request has ended. Callbacks of steps that lost a race with the end may be dropped.
func (p *Pool) Close() {
	close(p.closing)
	p.workers.Wait()
}
