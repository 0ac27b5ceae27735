package infer

import (
	"context"
	"sync/atomic"
	"time"
)

// Concurrent is a Runner that may have several runs in progress.
type Concurrent interface {
	// Concurrency is how many calls of Run may overlap. It never changes. Close follows the last of them.
	Concurrency() int
	// Stalled reports that a run could not start now, whatever is in progress. The replica then leaves the work to others.
	Stalled() bool
}

// Concurrency is how many runs a runner takes at once.
func Concurrency(runner Runner) int {
	if concurrent, ok := runner.(Concurrent); ok {
		return concurrent.Concurrency()
	}
	return 1
}

// Overlapper is a Runner that computes one batch at a time, but may be given the next meanwhile, so that it need not wait for it.
type Overlapper interface {
	// Overlaps reports whether Run may be called while one other call is in progress. It never changes.
	Overlaps() bool
}

// Overlaps reports whether a runner takes its next batch during a run.
func Overlaps(runner Runner) bool {
	overlapper, ok := runner.(Overlapper)
	return ok && overlapper.Overlaps()
}

// Gatherer is a Runner that copies its inputs in any case. The large rows of a merged batch are not joined for it first.
type Gatherer interface {
	// Gathers reports whether Run takes Batch.Pieces. It never changes.
	Gathers() bool
}

// Gathers reports whether a runner takes Batch.Pieces.
func Gathers(runner Runner) bool {
	gatherer, ok := runner.(Gatherer)
	return ok && gatherer.Gathers()
}

// CallerWatcher is a Runner that may have a use for Job.Wanted, which costs a little for each job.
type CallerWatcher interface {
	// WatchesCallers is asked for each live job, from any goroutine.
	WatchesCallers() bool
}

// ErrDeadlinePassed ends work that is too late for its caller.
var ErrDeadlinePassed = Errorf(DeadlineExceeded, "the deadline passed before the model could finish the request")

// LastDeadline is when the last of the jobs' callers stops waiting. Zero means never.
func LastDeadline(jobs []*Job) (last time.Time) {
	for _, j := range jobs {
		if j.Deadline.IsZero() {
			return time.Time{}
		}
		if j.Deadline.After(last) {
			last = j.Deadline
		}
	}
	return last
}

// WhileWanted returns a context that ends with ctx, and also once every one of the jobs has been left by its caller, or all
// their deadlines have passed. So a merged run goes on for as long as anybody waits for it.
func WhileWanted(ctx context.Context, jobs []*Job) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var stops []func() bool
	if last := LastDeadline(jobs); !last.IsZero() {
		stops = append(stops, time.AfterFunc(time.Until(last), func() { cancel(ErrDeadlinePassed) }).Stop)
	}
	var waiting atomic.Int64
	waiting.Store(int64(len(jobs)))
	left := func() {
		remaining := waiting.Add(-1)
		if remaining == 0 {
			cancel(ErrCallerLeft)
		}
	}
	for _, j := range jobs {
		if j.Wanted != nil {
			stops = append(stops, context.AfterFunc(j.Wanted, left))
		}
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}
