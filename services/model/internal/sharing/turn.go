package sharing

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

const (
	// A turn is loadsPerTurn times as long as the load, so that a contested device mostly computes.
	// maxTurn leaves the waiting model's callers most of their default timeout.
	loadsPerTurn = 4
	minTurn      = 2 * time.Second
	maxTurn      = 20 * time.Second
	// A holder is idle after half a load's time without work. A caller's next request usually comes sooner.
	minPatience = 500 * time.Millisecond
	maxPatience = 5 * time.Second
)

// turn is one stay of a revision on a device. It sees all of the revision's work pass.
type turn struct {
	ends     time.Time
	patience time.Duration

	mu       sync.Mutex // guards the rest
	running  int
	lastUsed time.Time
	// sequences has the ids of the open ones, by handle.
	sequences map[uint64]string
}

// beginTurn wraps the handlers of a target that is not served yet.
func beginTurn(target *worker.Target, loadTime time.Duration) *turn {
	now := time.Now()
	t := &turn{
		ends:     now.Add(min(max(loadsPerTurn*loadTime, minTurn), max(maxTurn, loadTime))),
		patience: min(max(loadTime/2, minPatience), maxPatience),
		lastUsed: now, sequences: map[uint64]string{},
	}
	for _, handlers := range [][]infer.Handler{target.Handlers, target.Spares} {
		for i, handler := range handlers {
			handlers[i] = watchedHandler{handler, t}
		}
	}
	return t
}

func (t *turn) over(now time.Time) bool { return now.After(t.ends) }

func (t *turn) phase(now time.Time) gpu.Phase {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running > 0 || len(t.sequences) > 0 || now.Sub(t.lastUsed) < t.patience {
		return gpu.Busy
	}
	return gpu.Idle
}

func (t *turn) touch() { t.count(0, nil) }

func (t *turn) count(running int, jobs []*infer.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.lastUsed = t.running+running, time.Now()
	for _, j := range jobs {
		if j.State.New {
			sequence, _ := j.Sequence() // The worker has checked it.
			t.sequences[j.State.Handle] = sequence.Key()
		}
	}
}

// counting wraps infer.Job.Occupy.
func (t *turn) counting(occupy func() func()) func() func() {
	return func() func() {
		t.count(1, nil)
		vacate := occupy()
		return func() {
			t.count(-1, nil)
			vacate()
		}
	}
}

func (t *turn) openSequences() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.sequences))
}

// watchedHandler sees a handler at work until Handle returns, and for as long as it has a run in progress. It must pass on each optional interface of a handler.
type watchedHandler struct {
	infer.Handler
	turn *turn
}

func (h watchedHandler) Handle(jobs []*infer.Job) {
	h.turn.count(1, jobs)
	defer h.turn.count(-1, nil)
	for _, j := range jobs {
		if j.Occupy != nil {
			j.Occupy = h.turn.counting(j.Occupy)
		}
	}
	h.Handler.Handle(jobs)
}

func (h watchedHandler) TakeDeferred() []*infer.Job {
	if deferrer, ok := h.Handler.(infer.Deferrer); ok {
		return deferrer.TakeDeferred()
	}
	return nil
}

func (h watchedHandler) Forget(handle uint64) {
	h.turn.mu.Lock()
	delete(h.turn.sequences, handle)
	h.turn.mu.Unlock()
	if forgetter, ok := h.Handler.(infer.Forgetter); ok {
		forgetter.Forget(handle)
	}
}
