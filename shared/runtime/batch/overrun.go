package batch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A request that hangs would hold all others in the handler's hands until its timeout, which is as long
// as they can wait. So while the handler has several jobs, a run may take only a few times as long as
// any in its History. One that overruns is interrupted, and its members run again in parts, under the
// same rule. A part that overruns goes to the back, and a single job that does is deferred: it runs
// later, by itself, and only its timeout limits it then. A wrong guess therefore costs time, and never
// fails a request.
//
// The cause may also be that the whole model has become slower. So each overrun in a row allows the
// next part more, and once a part succeeds thanks to that, the rest are merged again.

const (
	// overrunFactor is how many times the longest known run is still normal, and how much more is allowed after an overrun.
	overrunFactor = 4
	// A live run is always allowed this share of its timeout, and at least leastAllowance. That
	// leaves time for several interruptions, and for the restarts that they may need.
	timeoutShare   = 12
	leastAllowance = 2 * time.Second
	// taskPatience multiplies that for tasks, whose run times vary more and which have no deadline.
	taskPatience = 3
)

// errOverran ends a run that took more than its allowance. No caller gets it.
var errOverran = errors.New("the run took far longer than any before")

// floor is the least that a run with this member is allowed.
func (h *Handler) floor(m member) time.Duration {
	floor := max(min(h.version.Timeout, h.version.Queue.Timeout)/timeoutShare, leastAllowance)
	if m.Lane == infer.Tasks {
		return taskPatience * floor
	}
	return floor
}

// usual is the longest that a run of the members can be expected to take. known is false before any run has succeeded.
func (h *Handler) usual(members []member) (usual time.Duration, known bool) {
	longest, mostRows := h.History.extremes()
	if mostRows == 0 {
		return h.floor(members[0]), false
	}
	// At worst, more rows than the model has ever had take longer in proportion. Half as much again is the margin.
	scaled := time.Duration(1.5 * float64(longest) * float64(totalRows(members)) / float64(mostRows))
	return max(h.floor(members[0]), overrunFactor*longest, scaled), true
}

// allowance is how long a batch may run before it is broken up, or 0 for no limit.
func (h *Handler) allowance(members []member) time.Duration {
	if len(h.waiting) == 1 || !h.rule.merges(members[0]) {
		return 0
	}
	if usual, known := h.usual(members); known {
		return usual
	}
	return h.version.Timeout // Nothing else says what is long for this model.
}

// runWithin runs the model, and gives errOverran if that was interrupted for taking more than h.watch.allowed.
func (h *Handler) runWithin(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	h.watch.began, h.watch.alarm = time.Now(), nil
	batch.AwaitLoad = h.awaitLoad
	if h.watch.allowed == 0 || batch.Timeout > 0 && h.watch.allowed >= batch.Timeout {
		return h.runner.Run(ctx, batch)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	h.watch.alarm = time.AfterFunc(h.watch.allowed, func() { cancel(errOverran) })
	defer h.watch.alarm.Stop()
	outputs, err := h.runner.Run(ctx, batch)
	if err != nil && errors.Is(context.Cause(ctx), errOverran) {
		return nil, errOverran
	}
	return outputs, err
}

// breakUp ends or defers every member of a batch that has overrun. Its error is as for settle.
func (h *Handler) breakUp(members []member) error {
	if len(members) > 1 {
		h.log.Warn("a merged run took far longer than any before; running its requests in parts", "requests", len(members), "after", h.watch.allowed)
	}
	parts := h.divide(members)
	for leeway := time.Duration(1); len(parts) > 0; {
		part := dropUnwanted(parts[0])
		parts = parts[1:]
		if len(part) == 0 {
			continue
		}
		usual, _ := h.usual(part)
		err := h.answer(part, leeway*usual)
		if errors.Is(err, errOverran) {
			parts, leeway = append(parts, h.divide(part)...), leeway*overrunFactor
			continue
		}
		if err == nil && time.Since(h.watch.began) > usual {
			others := slices.Concat(parts...)
			slices.SortStableFunc(others, func(a, b member) int { return cmp.Compare(a.length, b.length) })
			return h.settle(others)
		}
		if err := h.blame(part, err); err != nil {
			failAll(dropUnwanted(slices.Concat(parts...)), err)
			return err
		}
		leeway = 1
	}
	return nil
}

// divide returns the parts in which members that have overrun run again, or defers a single one. There are as many
// parts as can run in the time that one more overrun would cost, so a quick model finds the cause in one pass.
func (h *Handler) divide(members []member) [][]member {
	if len(members) == 1 {
		h.log.Warn("a request took far longer than any before; it will run last, and alone", "request", members[0].ID, "after", h.watch.allowed)
		h.deferred = append(h.deferred, members[0].Job)
		return nil
	}
	longest, _ := h.History.extremes()
	count := int(min(max(h.floor(members[0])/max(longest, 1), 2), time.Duration(len(members))))
	return slices.Collect(slices.Chunk(members, (len(members)+count-1)/count))
}

// TakeDeferred returns the jobs that Handle has put off since the last call.
func (h *Handler) TakeDeferred() []*infer.Job {
	deferred := h.deferred
	h.deferred = nil
	return deferred
}

// generationRuns is how many runs a History remembers at least. It forgets those before twice as many,
// so that one slow run, such as the first, does not set the standard for ever.
const generationRuns = 1000

// History is how long a version's recent successful runs took. Its instances may share one.
type History struct {
	mu                sync.Mutex // guards the rest
	current, previous generation
}

type generation struct {
	runs, mostRows int
	longest        time.Duration
}

func (h *History) record(rows int, took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current.runs == generationRuns {
		h.previous, h.current = h.current, generation{}
	}
	h.current = generation{runs: h.current.runs + 1, mostRows: max(h.current.mostRows, rows), longest: max(h.current.longest, took)}
}

// extremes returns the longest run, and the most rows that any had. Before the first run, both are 0.
func (h *History) extremes() (longest time.Duration, mostRows int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.current.longest, h.previous.longest), max(h.current.mostRows, h.previous.mostRows)
}

// stopwatch times one run, without the wait for an instance that is being replaced.
type stopwatch struct {
	began time.Time
	// alarm is nil for a run that may take any time. Otherwise it goes off after allowed.
	alarm   *time.Timer
	allowed time.Duration
}

// awaitLoad stops the watch, and returns what starts it from zero.
func (s *stopwatch) awaitLoad() (loaded func()) {
	armed := s.alarm != nil && s.alarm.Stop()
	return func() {
		s.began = time.Now()
		if armed {
			s.alarm.Reset(s.allowed)
		}
	}
}
