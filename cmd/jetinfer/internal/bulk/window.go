package bulk

import (
	"context"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	firstWindow = 2
	// MaxConcurrency bounds the requests that a job has open.
	MaxConcurrency = 512
	// queueShare is the part of a model's queue that a job takes at most, unless it is told otherwise.
	queueShare = 4
	// fairWaitMS is how long a job lets its requests, and so those of live callers behind them, wait for a quick model.
	fairWaitMS = 25
	// fairRun is how long a request of several rows should take at most, unless the queue's timeout asks for less.
	fairRun = 4 * time.Second
)

// window bounds the open requests. Unless it is fixed, it grows while they find
// a replica at once and shrinks when they queue, so it follows the number of replicas.
type window struct {
	mu          sync.Mutex // guards the rest
	open        int
	size        float64
	least, most float64
	// rows is how many a request may have and still be answered within longest.
	rows    int
	longest time.Duration
	// freed wakes the one goroutine that calls enter.
	freed chan struct{}
}

func newWindow(fixed int, queue spec.Queue) *window {
	w := &window{least: float64(fixed), most: float64(fixed), rows: 1, longest: min(fairRun, queue.Timeout/2), freed: make(chan struct{}, 1)}
	if fixed == 0 {
		w.least, w.most = 1, float64(min(max(queue.MaxRequests/queueShare, 1), MaxConcurrency))
	}
	w.resize(func(float64) float64 { return firstWindow })
	return w
}

func (w *window) enter(ctx context.Context) error {
	for {
		w.mu.Lock()
		free := w.open < int(w.size)
		if free {
			w.open++
		}
		w.mu.Unlock()
		if free {
			return nil
		}
		select {
		case <-w.freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *window) leave() {
	w.mu.Lock()
	w.open--
	w.mu.Unlock()
	select {
	case w.freed <- struct{}{}:
	default:
	}
}

// learn takes the report of an answered request, in which every step counts.
func (w *window) learn(report *infer.Report) {
	change := 0.25
	if report != nil {
		for _, timing := range report.Timings {
			if timing.QueueMS > fairWaitMS+timing.ComputeMS {
				change = -0.5
			}
		}
	}
	w.resize(func(size float64) float64 {
		if change > 0 && float64(w.open) < size/2 {
			return size // Room that is not used shows nothing.
		}
		return size + change
	})
}

// timed takes how long a request of some rows was open.
func (w *window) timed(rows int, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if took > w.longest {
		w.rows = min(w.rows, max(rows/2, 1))
	} else if took < w.longest/2 {
		w.rows = max(w.rows, 2*rows)
	}
}

func (w *window) requestRows() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.rows
}

func (w *window) halve() { w.resize(func(size float64) float64 { return size / 2 }) }

func (w *window) resize(next func(size float64) float64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size = min(max(next(w.size), w.least), w.most)
}
