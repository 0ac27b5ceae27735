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

// A request that hangs would hold all others in the handler's hands until its timeout, which is as long as they
// can wait. So while the handler has several jobs, a run may take only a few times as long as the longest in its
// History. One that overruns is interrupted, and its members run again in parts, each allowed a few times the mean.
// A part that overruns is divided in the next pass, and a single job that does is deferred: it runs after other
// work, and only its timeout limits it then. Bad inputs tend to arrive together, so after an overrun the next
// part comes from elsewhere in the batch.
//
// The requests may also be honestly slow, which several overruns in a row suggest. Live requests have no time for
// more tries, so all that are left are deferred, and run merged. Tasks are allowed more each time, until a part
// succeeds thanks to that. A wrong guess costs a live request up to a third of its timeout, and a task only time.

const (
	// overrunFactor is how many times the longest known run is still normal, and how much more is allowed after an overrun.
	overrunFactor = 4
	// A live run is always allowed this share of its timeout, and at least leastAllowance. That
	// leaves time for several interruptions, and for the restarts that they may need.
	timeoutShare   = 12
	leastAllowance = 2 * time.Second
	// taskPatience multiplies that for tasks, whose run times vary more and which have no deadline.
	taskPatience = 3
	// maxOverruns in a row mean that the parts are honestly slow. The search for one hang never has that many.
	maxOverruns = 3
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

// usual is the longest that a run of the members can be expected to take, going by one that took basis.
// At worst, more rows than the model has ever had take longer in proportion. Half as much again is the margin.
func (h *Handler) usual(members []member, basis time.Duration, mostRows int) time.Duration {
	scaled := time.Duration(1.5 * float64(basis) * float64(totalRows(members)) / float64(max(mostRows, 1)))
	return max(h.floor(members[0]), overrunFactor*basis, scaled)
}

// allowance is how long a batch may run before it is broken up, or 0 for no limit.
// A model that takes lists cannot be interrupted, so a wrong guess would cost its process.
func (h *Handler) allowance(members []member) time.Duration {
	if len(h.waiting) == 1 || h.version.TakesLists() || members[0].Deferred || !h.rule.merges(members[0]) {
		return 0
	}
	past := h.History.of(members[0].Lane)
	if past.runs == 0 {
		return h.version.Timeout // Nothing else says what is long for this model.
	}
	return h.usual(members, past.longest, past.mostRows)
}

// outgrows reports whether a live batch has so many more rows than any before that a hang in it would be noticed too late.
// Its halves show how the time grows with the rows.
func (h *Handler) outgrows(members []member) bool {
	if members[0].Lane != infer.Live || members[0].Deferred || h.version.TakesLists() {
		return false
	}
	past, latest := h.History.of(infer.Live), overrunFactor*h.floor(members[0])
	return overrunFactor*past.longest <= latest && h.usual(members, past.longest, past.mostRows) > latest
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
	var pass [][]member
	later, leeway := h.divide(members), time.Duration(1)
	rest := func() []member { return slices.Concat(slices.Concat(pass, later)...) }
	for overruns, place := 0, 0; len(pass)+len(later) > 0; {
		if len(pass) == 0 {
			pass, later = later, nil
		}
		i := [...]int{0, len(pass) - 1, len(pass) / 2}[place%3]
		part := dropUnwanted(pass[i])
		pass = slices.Delete(pass, i, i+1)
		if len(part) == 0 {
			continue
		}
		past := h.History.of(part[0].Lane)
		usual := h.usual(part, past.mean(), past.mostRows)
		err := h.answer(part, leeway*usual)
		switch {
		case errors.Is(err, errOverran) && part[0].Lane == infer.Live && overruns+1 == maxOverruns:
			h.deferAll(slices.Concat(part, rest()))
			return nil
		case errors.Is(err, errOverran):
			later = append(later, h.divide(part)...)
			overruns, place = overruns+1, place+1
			if overruns%maxOverruns == 0 {
				leeway *= overrunFactor
			}
		case err == nil && time.Since(h.watch.began) > usual:
			others := rest()
			slices.SortStableFunc(others, func(a, b member) int { return cmp.Compare(a.length, b.length) })
			return h.settle(others)
		default:
			if err := h.blame(part, err); err != nil {
				failAll(dropUnwanted(rest()), err)
				return err
			}
			overruns, leeway = 0, 1
		}
	}
	return nil
}

// divide returns the parts in which members that have overrun run again, or defers a single one. There are as many
// parts as can run in the time that one more overrun would cost, so a quick model finds the cause in one pass.
func (h *Handler) divide(members []member) [][]member {
	if len(members) == 1 {
		h.deferAll(members)
		return nil
	}
	mean := max(h.History.of(members[0].Lane).mean(), 1)
	count := int(min(max(h.floor(members[0])/mean, overrunFactor), time.Duration(len(members))))
	return slices.Collect(slices.Chunk(members, (len(members)+count-1)/count))
}

func (h *Handler) deferAll(members []member) {
	h.log.Warn("requests took far longer than any before; they will run last", "first", members[0].ID, "requests", len(members), "after", h.watch.allowed)
	for _, m := range members {
		m.Deferred = true
		h.deferred = append(h.deferred, m.Job)
	}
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
	mu sync.Mutex // guards the rest
	// Each lane has its current generation and the one before. One long task must not hide a live request's hang.
	live, tasks [2]generation
}

type generation struct {
	runs, mostRows int
	longest, total time.Duration
}

func (g generation) plus(other generation) generation {
	return generation{g.runs + other.runs, max(g.mostRows, other.mostRows), max(g.longest, other.longest), g.total + other.total}
}

func (g generation) mean() time.Duration { return g.total / time.Duration(max(g.runs, 1)) }

func (h *History) record(lane infer.Lane, rows int, took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	recent := &h.live
	if lane == infer.Tasks {
		recent = &h.tasks
	}
	if recent[0].runs == generationRuns {
		recent[0], recent[1] = generation{}, recent[0]
	}
	recent[0] = recent[0].plus(generation{1, rows, took, took})
}

// of sums up the runs that a lane goes by: all of them, except that live requests go by their own once they have any.
func (h *History) of(lane infer.Lane) generation {
	h.mu.Lock()
	defer h.mu.Unlock()
	live := h.live[0].plus(h.live[1])
	if lane == infer.Live && live.runs > 0 {
		return live
	}
	return live.plus(h.tasks[0]).plus(h.tasks[1])
}

// stopwatch times one run, without the wait for an instance that is being replaced.
type stopwatch struct {
	began time.Time
	lane  infer.Lane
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
