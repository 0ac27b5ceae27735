// Package batch feeds jobs to one instance of a model. It merges the rows of
// small requests, splits large ones, and makes a bad request fail alone.
package batch

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Handler is the infer.Handler for one infer.Runner.
type Handler struct {
	// OnRun, if set, is told of each run of the model. A request whose rows are not counted is one.
	OnRun func(rows int, took time.Duration)
	// History may be replaced with that of another instance before the first call of Handle.
	History *History

	rule    Rule
	version *spec.Version
	runner  infer.Runner
	log     *slog.Logger
	limit   limit
	watch   stopwatch
	// awaitLoad is the watch's method, bound once.
	awaitLoad func() (loaded func())
	deferred  []*infer.Job

	// Scratch space, which holds no references between calls of Handle.
	waiting, group []member
	parts          []tensor.Tensor
	running        []*infer.Job
}

var (
	_ infer.Handler   = (*Handler)(nil)
	_ infer.Deferrer  = (*Handler)(nil)
	_ infer.Forgetter = (*Handler)(nil)
)

// New returns a Handler for jobs that have passed v.CheckRequest. merge is the
// batching in effect, or nil when each request must arrive whole. The Handler
// never waits for more jobs, so MaxWait is left to its caller. Requests of
// streams and sequences always arrive whole.
func New(v *spec.Version, merge *spec.Batch, runner infer.Runner, log *slog.Logger) *Handler {
	h := &Handler{History: &History{}, rule: NewRule(v, merge), version: v, runner: runner, log: log}
	h.awaitLoad = h.watch.awaitLoad
	h.limit = newLimit(h.rule.maxRows, log)
	return h
}

// Room is the most rows that the model takes at once, or 1 if rows are not counted.
// It is lower for a while after the GPU has run out of memory.
func (h *Handler) Room(infer.Lane) int { return max(h.limit.rows, 1) }

// Forget frees a sequence's state, if the runner keeps any.
func (h *Handler) Forget(handle uint64) {
	if forgetter, ok := h.runner.(infer.Forgetter); ok {
		forgetter.Forget(handle)
	}
}

// Handle runs any number of jobs on the calling goroutine. It ends each as soon
// as its own batch is done, and before it returns all but those that it defers.
func (h *Handler) Handle(jobs []*infer.Job) { h.eachBatch(jobs, h.runBatch) }

// eachBatch forms the batches one by one, so that each keeps to the row limit that the last has left. It fails the
// jobs that cannot run at all.
func (h *Handler) eachBatch(jobs []*infer.Job, use func([]member)) {
	h.waiting = h.waiting[:0]
	for place, job := range jobs {
		if m, err := h.rule.measure(job); err != nil {
			job.Fail(err)
		} else {
			m.place = place
			h.waiting = append(h.waiting, m)
		}
	}
	for waiting := h.waiting; len(waiting) > 0; {
		waiting = h.takeGroup(waiting)
		h.packGroup(h.group, use)
		clear(h.group)
	}
	clear(h.waiting)
}

// takeGroup moves the first member, and all that may share a run with it, to
// h.group. It returns the others. Both keep their order.
func (h *Handler) takeGroup(waiting []member) []member {
	first := waiting[0]
	h.group = append(h.group[:0], first)
	if !h.rule.merges(first) {
		return waiting[1:]
	}
	others := waiting[:0]
	for _, m := range waiting[1:] {
		if h.rule.alike(first, m) {
			h.group = append(h.group, m)
		} else {
			others = append(others, m)
		}
	}
	return others
}

// packGroup packs members that are alike into batches, shortest first.
func (h *Handler) packGroup(group []member, use func([]member)) {
	if group[0].length != unpadded {
		slices.SortStableFunc(group, func(a, b member) int { return cmp.Compare(a.length, b.length) })
	}
	for len(group) > 0 {
		size := h.batchSize(group)
		use(group[:size])
		group = group[size:]
	}
}

func (h *Handler) runBatch(members []member) {
	h.limit.beginBatch()
	// An instance that cannot restart now gets a new chance with the next batch.
	_ = h.settle(members)
	h.limit.endBatch()
}

// batchSize says how many members from the start of a sorted group make one batch.
func (h *Handler) batchSize(group []member) int {
	rows, positions := 0, 0
	for i, m := range group {
		rows += m.rows
		positions += m.rows * m.length
		if i > 0 && (rows > h.limit.rows || m.length != unpadded && !h.rule.padding.budget.permits(positions, rows*m.length)) {
			return i
		}
	}
	return len(group)
}

const (
	// uncounted stands for the rows of a job that must reach the model whole.
	uncounted = -1
	// unpadded stands for the length of a job that is never padded.
	unpadded = -1
)

// member is a job with what decides which others it may share a run with.
type member struct {
	*infer.Job
	parameters infer.Parameters
	rows       int
	// length is dimension 1 of the inputs that may be padded.
	length int
	// place is its position among the jobs that came with it, of which the first has waited longest.
	place int
}

// Rule says which requests of a version may share a run. It is not safe for concurrent use.
type Rule struct {
	version *spec.Version
	// maxRows is 0 when each request must arrive whole.
	maxRows int
	padding padding
	// The last overlay, since callers tend to repeat their parameters.
	given, overlaid infer.Parameters
}

// NewRule takes merge as New does.
func NewRule(v *spec.Version, merge *spec.Batch) Rule {
	if merge == nil || v.RunsOnce() {
		return Rule{version: v}
	}
	return Rule{version: v, maxRows: max(merge.MaxRows, 1), padding: newPadding(v, merge)}
}

// MayMerge reports whether a Handler would put two requests of one lane in the same group, from which it packs its
// batches. If the inputs of either are not at hand, as those of a large task are not, only the parameters are compared.
func (r *Rule) MayMerge(a, b *infer.Request) bool {
	x, errX := r.measure(&infer.Job{Request: *a})
	y, errY := r.measure(&infer.Job{Request: *b})
	unseen := len(a.Inputs) == 0 || len(b.Inputs) == 0
	return errX == nil && errY == nil && (r.alike(x, y) || unseen && x.parameters == y.parameters)
}

// measure fails for a job that cannot run at all.
func (r *Rule) measure(job *infer.Job) (member, error) {
	m := member{Job: job, parameters: r.version.Parameters, rows: uncounted, length: unpadded}
	if job.Parameters != "" {
		if job.Parameters != r.given {
			overlaid, err := r.version.Parameters.Overlay(job.Parameters)
			if err != nil {
				return m, err
			}
			r.given, r.overlaid = job.Parameters, overlaid
		}
		m.parameters = r.overlaid
	}
	if r.maxRows == 0 || r.version.Streams(&job.Request) {
		return m, nil
	}
	m.rows = countRows(job.Inputs)
	if m.rows != uncounted {
		m.length = r.padding.length(job.Inputs)
	}
	return m, spec.CheckRows(job.Inputs...) // An API cannot know that a probed model counts rows.
}

// countRows is dimension 0 of the inputs, if they all have the same.
func countRows(inputs []tensor.Tensor) int {
	rows := uncounted
	for i, input := range inputs {
		if len(input.Shape) == 0 || i > 0 && input.Rows() != rows {
			return uncounted
		}
		rows = input.Rows()
	}
	return rows
}

// merges reports whether a member has rows, and leaves room for more.
func (r *Rule) merges(m member) bool { return m.rows > 0 && m.rows < r.maxRows }

// alike reports whether two members may share a run. Their timeouts must agree,
// or a live request could hang for as long as a task may.
func (r *Rule) alike(a, b member) bool {
	if r.version.TakesLists() {
		return r.merges(a) && r.merges(b) && a.RunTimeout == b.RunTimeout && r.listsWith(a, b)
	}
	if !r.merges(a) || !r.merges(b) || a.parameters != b.parameters || a.RunTimeout != b.RunTimeout || (a.length == unpadded) != (b.length == unpadded) {
		return false
	}
	return slices.EqualFunc(a.Inputs, b.Inputs, func(x, y tensor.Tensor) bool {
		if x.Name != y.Name || len(x.Shape) != len(y.Shape) {
			return false
		}
		if a.length != b.length && r.padding.pads(x) {
			return slices.Equal(x.Shape[2:], y.Shape[2:])
		}
		return x.Stacks(y)
	})
}
