package batch

import (
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// maxPull leaves a part of every burst to other replicas.
const maxPull = 64

// Restarter is a Concurrent runner whose restart takes so long that its work should go to other replicas meanwhile.
// It needs a Pool even for one run at a time.
type Restarter interface {
	// Restarting reports that the instance has ended, and its replacement has neither loaded nor failed yet.
	Restarting() bool
}

// Pool is the infer.Handler for an infer.Concurrent runner. It has a Handler for each run that may be in progress, and gives
// each batch to a free one, on a goroutine of its own. So batches are formed, split and blamed just as they are one at a time.
type Pool struct {
	// Handlers may have their exported fields set before the first call of Handle.
	Handlers []*Handler

	runner infer.Concurrent
	// packer only forms batches, on the goroutine that calls Handle.
	packer *Handler
	// paced is set for an infer.Pacer, and held while Handle waits for that.
	paced bool
	held  atomic.Bool

	mu sync.Mutex // guards the rest
	// free is used from its end, so that few handlers do most of the work and know the current row limit.
	free []*Handler
	// waiting has the batches for which no handler was free. Rows that do not merge may make more
	// batches than Room allowed for. It stays that small, since there is no room until it is empty.
	waiting [][]*infer.Job
}

var _ infer.Handler = (*Pool)(nil)

// NewPool is New for a runner that implements infer.Concurrent.
func NewPool(v *spec.Version, merge *spec.Batch, runner infer.Runner, log *slog.Logger) *Pool {
	p := &Pool{runner: runner.(infer.Concurrent), packer: New(v, merge, runner, log), paced: infer.Paces(runner)}
	for range p.runner.Concurrency() {
		h := New(v, merge, runner, log)
		h.History = p.packer.History
		p.Handlers = append(p.Handlers, h)
	}
	p.free = slices.Clone(p.Handlers)
	return p
}

// Room may be called from any goroutine. It is the rows of one batch, or a request for each free handler if rows are not counted. A stalled runner has room only
// while it has no work at all: that is how a replica notices that its instance is gone for good, and refuses the requests.
func (p *Pool) Room(lane infer.Lane) int {
	if restarter, ok := p.runner.(Restarter); ok && restarter.Restarting() {
		return 0
	}
	stalled := p.runner.Stalled()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.free) == 0, p.held.Load(), stalled && len(p.free) < len(p.Handlers):
		return 0
	case p.packer.rule.maxRows > 0:
		return p.free[len(p.free)-1].Room(lane)
	case stalled, p.paced:
		return 1
	default:
		return min(len(p.free), maxPull)
	}
}

// Handle starts the jobs and returns. It waits for an infer.Pacer to release each.
func (p *Pool) Handle(jobs []*infer.Job) {
	for _, batch := range p.packer.pack(jobs) {
		await := p.pace(batch[0])
		p.mu.Lock()
		if last := len(p.free) - 1; last >= 0 {
			go p.run(p.free[last], batch, occupy(batch))
			p.free = p.free[:last]
		} else {
			p.waiting = append(p.waiting, batch)
		}
		p.mu.Unlock()
		await()
	}
}

// pace returns what waits until the runner could begin another run after the job's.
func (p *Pool) pace(job *infer.Job) (await func()) {
	if !p.paced {
		return func() {}
	}
	released := make(chan struct{})
	job.Released = sync.OnceFunc(func() { close(released) })
	p.held.Store(true)
	return func() {
		<-released
		p.held.Store(false)
	}
}

// pack divides jobs into the batches that Handle would run. It fails those that cannot run at all.
//
// The batches are in the order of their oldest jobs. In the order of their lengths, a long request that has
// waited for a whole round of batches to end would also wait for all of the next.
func (h *Handler) pack(jobs []*infer.Job) [][]*infer.Job {
	byOldest := make([][]*infer.Job, len(jobs))
	h.eachBatch(jobs, func(members []member) {
		batch, oldest := make([]*infer.Job, len(members)), len(jobs)
		for i, m := range members {
			batch[i], oldest = m.Job, min(oldest, m.place)
		}
		byOldest[oldest] = batch
	})
	return slices.DeleteFunc(byOldest, func(batch []*infer.Job) bool { return batch == nil })
}

func occupy(batch []*infer.Job) (vacate func()) {
	if batch[0].Occupy == nil {
		return func() {}
	}
	return batch[0].Occupy()
}

// run keeps one handler at work until no batch waits.
func (p *Pool) run(h *Handler, batch []*infer.Job, vacate func()) {
	for batch != nil {
		released := batch[0].Released
		h.finish(batch)
		if released != nil {
			released()
		}
		ended := vacate
		batch, vacate = p.next(h)
		ended()
	}
}

// finish ends every job. Those that seem to hang hold up no others in a pool, so they need not be put off.
func (h *Handler) finish(jobs []*infer.Job) {
	defer func() {
		// The worker does the same for a handler that runs on its goroutine, and ignores a job's second end.
		if cause := recover(); cause != nil {
			h.log.Error("a handler panicked", "panic", cause, "stack", string(debug.Stack()))
			for _, job := range jobs {
				job.Fail(infer.Errorf(infer.Internal, "%v: internal error: %v", h.version, cause))
			}
		}
	}()
	for left := jobs; len(left) > 0; left = h.TakeDeferred() {
		h.Handle(left)
	}
}

// next gives a handler the batch that has waited longest, or else frees it and returns nil.
func (p *Pool) next(h *Handler) (batch []*infer.Job, vacate func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 {
		p.free = append(p.free, h)
		return nil, nil
	}
	batch = p.waiting[0]
	p.waiting = slices.Delete(p.waiting, 0, 1)
	return batch, occupy(batch)
}
