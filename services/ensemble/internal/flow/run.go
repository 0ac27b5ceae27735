package flow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/engine"
	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

// run is one request on one plan. It is the engine.Models of its evaluation.
type run struct {
	*request
	*plan
	choice     choice
	parameters infer.Parameters
	// source is set if a step streams.
	source *source
	// underway is set for a live run that began with all its steps loaded. They stay for it, and take its calls.
	underway bool
	// backlog is set once a step has left others waiting in its queue.
	backlog atomic.Bool

	mu         sync.Mutex // guards the rest
	evaluation *engine.Evaluation
	unwatch    func() bool
	timings    []infer.Timing
	usage      infer.Usage
	sources    infer.Sources
	// irrevocable counts the calls of streams and sequences that a replica may have taken.
	// Only a run without any can be abandoned, for the request to start over.
	irrevocable int
	abandoned   bool
}

// evaluate starts an evaluation, which the end of the job's context aborts.
func (r *run) evaluate(evaluation *engine.Evaluation) {
	defer r.abortOnPanic()
	r.mu.Lock()
	if r.unwatch != nil {
		r.unwatch()
	}
	r.evaluation = evaluation
	r.unwatch = context.AfterFunc(r.job.Context, func() { evaluation.Abort(context.Cause(r.job.Context)) })
	r.mu.Unlock()
	evaluation.Start()
}

func (r *run) abort(err error) {
	r.mu.Lock()
	evaluation := r.evaluation
	r.mu.Unlock()
	evaluation.Abort(err)
}

func (r *run) abortOnPanic() {
	if cause := recover(); cause != nil {
		r.node.Log.Error("an ensemble step panicked", "model", r.version.Model, "panic", cause, "stack", string(debug.Stack()))
		r.abort(infer.Errorf(infer.Internal, "%v: internal error: %v", r.version, cause))
	}
}

func (r *run) answer(result engine.Result) (infer.Reply, error) {
	if result.Err != nil {
		return infer.Reply{}, result.Err
	}
	for _, output := range result.Outputs {
		info, _ := tensor.FindInfo(r.version.Outputs, output.Name)
		if err := info.Check(output); err != nil && !r.passesOn(output.Name) {
			return infer.Reply{}, infer.Errorf(infer.ModelFailed, "ensemble %q: output %v", r.version.Model, err)
		}
	}
	reply := infer.Reply{Outputs: result.Outputs}
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.Members != nil || r.timings != nil || r.usage != (infer.Usage{}) {
		reply.Report = &infer.Report{Members: result.Members, Timings: r.timings, Usage: r.usage}
		r.timings, r.usage = nil, infer.Usage{}
	}
	if r.job.WantsSources() && r.source == nil {
		reply.Report = cmp.Or(reply.Report, &infer.Report{})
		reply.Report.Sources = r.sources.With(infer.Source{Model: r.version.Model, Revision: r.version.Revision})
	}
	return reply, nil
}

// passesOn reports whether an output goes out as it is. Triton's ensembles do that with what Python models give, and their clients rely on it.
func (r *run) passesOn(output string) bool {
	return r.version.Ensemble.FitRows && slices.ContainsFunc(r.graph.Outputs, func(o graph.Output) bool {
		if o.Info.Name != output || o.Source.Step == graph.EnsembleInput {
			return false
		}
		from := r.steps[o.Source.Step].version
		return from != nil && (from.TakesLists() || from.Ensemble != nil && from.Ensemble.FitRows)
	})
}

func (r *run) end(reply infer.Reply, err error) {
	r.mu.Lock()
	if r.unwatch != nil {
		r.unwatch()
	}
	r.mu.Unlock()
	if r.job.Lane == infer.Live {
		r.node.Retention.End(r.pins, r.underway)
	}
	if infer.HasCode(err, infer.Superseded) && r.startsOver() {
		r.runLatest()
		return
	}
	r.job.Backlog = err == nil && r.backlog.Load()
	r.finish(reply, err)
}

// Version is the version that a step calls.
func (r *run) Version(step int) *spec.Version { return r.steps[step].version }

// Batches takes a replica's word where batching rests on the checks at load.
func (r *run) Batches(step int) bool {
	v := r.Version(step)
	return !v.BatchNeedsProof() || slices.ContainsFunc(r.observer.Reports(), func(report status.Report) bool {
		revision, _ := report.Revision(v)
		return revision.Batches
	})
}

// Call starts one call of a step's model.
func (r *run) Call(step int, inputs []tensor.Tensor, done func([]tensor.Tensor, error)) (cancel func(error), err error) {
	s := &r.steps[step]
	node, v := s.node, s.version
	request := infer.Request{Deadline: r.stepDeadline(), Parameters: r.parameters, Headers: s.headers(r.job.Headers), Inputs: inputs, Outputs: node.Outputs}
	if r.underway && len(r.node.Catalog.Unloaded()) > 0 {
		request.Headers = maps.Clone(request.Headers)
		request.Headers[call.HeaderUnderway] = "true"
	}
	began := time.Since(r.started)
	callback := func(reply infer.Reply) {
		r.pool.Run(v, r.gauges, func() {
			defer r.abortOnPanic()
			r.addSources(s, reply)
			if reply.Err != nil {
				done(nil, reply.Err)
				return
			}
			r.addReport(node.Name, began, reply.Report)
			done(reply.Outputs, nil)
		})
	}
	switch {
	case s.streams() && (r.source == nil || r.source.step != s):
		return nil, fmt.Errorf("%v has come to stream; push the ensemble again", v)
	case s.streams():
		request.Stream, request.Deadline, request.StartBy = true, r.deadline, r.startBy
		return r.source.call(request, callback)
	case r.job.Lane == infer.Tasks:
		return r.startChild(s, request, callback), nil
	default:
		cancel, err = r.startLive(s, request, callback)
		if err != nil {
			r.addSources(s, infer.Reply{Err: infer.AsError(err)})
		}
		return cancel, err
	}
}

// addSources notes how a step has ended, for a cache. An answer that has done without a failed step is fleeting. One that no longer needed a step is not.
func (r *run) addSources(s *step, reply infer.Reply) {
	if !r.job.WantsSources() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if reply.Err == nil {
		r.sources = r.sources.WithCall(infer.Source{Model: s.version.Model, Revision: s.version.Revision, Drawn: s.node.Version == 0}, reply.Report)
	} else if reply.Err.Code != infer.Cancelled {
		r.sources.Fleeting = true
	}
}

func (r *run) noteBacklog(backlog bool) {
	if backlog {
		r.backlog.Store(true)
	}
}

func (r *run) addReport(step string, began time.Duration, report *infer.Report) {
	if report == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.usage = r.usage.Plus(report.Usage)
	for _, timing := range report.Timings {
		if timing.Step == "" {
			timing.Step = step
		} else {
			timing.Step = step + "/" + timing.Step
		}
		if len(r.timings) < infer.MaxTimings {
			r.timings = append(r.timings, timing.Later(began))
		}
	}
}
