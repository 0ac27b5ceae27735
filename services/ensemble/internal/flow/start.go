package flow

import (
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/engine"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// maxMargin is the most by which steps end before their request, so that its error can name them.
const maxMargin = 100 * time.Millisecond

// choice is what decided a run's plan.
type choice int

const (
	byLatestPush choice = iota
	// byParent is for a nested ensemble, whose request brings pins.
	byParent
	// bySequence is for a request that continues a sequence, which stays on the push that it began on.
	bySequence
)

// request is one job in progress. It has one run, and another if a push makes it start over.
type request struct {
	*Handler
	job     *infer.Job
	ticket  *ticket
	started time.Time
	// deadline and startBy are those of its steps.
	deadline, startBy time.Time
	// flowing is set once a stream has sent a response, after which startBy no longer applies.
	flowing atomic.Bool
}

// forSteps gives a limit of the request its margin.
func (q *request) forSteps(limit time.Time) time.Time {
	if limit.IsZero() {
		return limit
	}
	return limit.Add(-min(limit.Sub(q.started)/50, maxMargin))
}

// stepDeadline is for a step that gives one answer. If it is zero, the step has its own model's queue timeout.
func (q *request) stepDeadline() time.Time {
	if q.flowing.Load() {
		return q.deadline
	}
	return infer.Earlier(q.deadline, q.startBy)
}

func (h *Handler) start(job *infer.Job) {
	q := &request{Handler: h, job: job, started: time.Now(), ticket: h.admissions[job.Lane].admit(tensor.DataSize(job.Inputs))}
	q.deadline = q.forSteps(job.Deadline)
	if job.Stream {
		q.startBy = q.forSteps(job.StartBy)
	}
	switch {
	case job.Pins() != "":
		p, err := h.planner.pinned(job.Pins())
		q.run(p, byParent, err)
	case h.planner.loaded.Sequence != nil:
		h.background.Go(q.runInSequence)
	default:
		q.runLatest()
	}
}

func (q *request) runLatest() {
	p, err := q.planner.latest(q.seed())
	q.run(p, byLatestPush, err)
}

// runInSequence asks the owner of an open sequence which push it began on, since any replica may get its next request.
// Without an answer the latest push will do: an owner on another revision refuses that, and a lost sequence is reported by its step.
func (q *request) runInSequence() {
	sequence, err := q.job.Sequence()
	if err != nil || sequence.Start {
		q.runLatest()
		return
	}
	p, err := q.planner.pinned(q.node.SequencePins(q.job.Context, q.planner.loaded, sequence))
	if err != nil {
		q.runLatest()
		return
	}
	q.run(p, bySequence, nil)
}

// seed is the same for every run of one task, and empty for a live request.
func (q *request) seed() string {
	if q.job.Lane != infer.Tasks {
		return ""
	}
	return q.job.ID + " " + q.job.Headers[task.HeaderSubmitted]
}

// run evaluates the request on a plan, or fails it with the error that planning gave.
func (q *request) run(p *plan, choice choice, err error) {
	r := &run{request: q, plan: p, choice: choice}
	if err == nil {
		r.parameters, err = p.version.Parameters.Overlay(q.job.Parameters)
	}
	if err != nil {
		q.finish(infer.Reply{}, err)
		return
	}
	// A task may wait for days, which is too long to keep two revisions loaded. It starts over instead.
	if q.job.Lane == infer.Live {
		r.underway = q.node.Retention.Begin(p.pins)
	}
	work := engine.Request{
		Name: p.version.Model, Graph: p.graph, Inputs: q.job.Inputs, Parameters: r.parameters, Outputs: q.job.Outputs,
		Models: r, Charge: q.ticket.charge, Settled: q.job.Progress,
	}
	if q.job.Progress == nil {
		work.Settled = func(float64) {}
	}
	if p.version.Streaming {
		q.background.Go(func() { r.end(infer.Reply{}, r.stream(work)) })
		return
	}
	r.evaluate(engine.New(work, func(result engine.Result) { r.end(r.answer(result)) }))
}

func (q *request) finish(reply infer.Reply, err error) {
	q.ticket.leave()
	if err != nil {
		q.job.Fail(err)
		return
	}
	reply.Final = true
	q.job.Emit(reply)
}
