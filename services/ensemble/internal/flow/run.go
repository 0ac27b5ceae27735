package flow

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/combine"
	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/graph"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// run is one request in progress. No goroutine waits for it: each finished step's
// callback records its outputs and starts the steps that became ready.
type run struct {
	*Handler
	job *infer.Job

	mu sync.Mutex // guards the rest, but for the outputs of finished steps, which never change
	// unwatch stops watching the job's context.
	unwatch func() bool
	steps   []stepState
	left    int
	over    bool
}

type stepState struct {
	// unmet counts the steps that this one still waits for.
	unmet   int
	outputs []tensor.Tensor
	// cancel is set while the step's request is out.
	cancel func(cause error)
}

func newRun(h *Handler, job *infer.Job) *run {
	r := &run{Handler: h, job: job, steps: make([]stepState, len(h.graph.Nodes)), left: len(h.graph.Nodes)}
	for i, node := range h.graph.Nodes {
		r.steps[i].unmet = len(node.Needs)
	}
	return r
}

func (r *run) begin() {
	defer r.failOnPanic()
	r.mu.Lock()
	r.unwatch = context.AfterFunc(r.job.Context, func() { r.end(nil, context.Cause(r.job.Context)) })
	r.mu.Unlock()
	for i, node := range r.graph.Nodes {
		if len(node.Needs) == 0 {
			r.startStep(i)
		}
	}
}

func (r *run) startStep(i int) {
	node := &r.graph.Nodes[i]
	inputs := make([]tensor.Tensor, 0, len(node.Sources))
	for _, input := range node.Sources {
		if t, ok := r.tensor(input.Source); ok {
			inputs = append(inputs, t.Renamed(input.Name))
		} else if node.Model == "" {
			r.failStep(i, infer.Errorf(infer.ModelFailed, "a member did not return %q", input.Source.Tensor))
			return
		}
	}
	if node.Model != "" {
		if err := r.callModel(i, inputs); err != nil {
			r.failStep(i, err)
		}
	} else if output, err := combine.Apply(node.Step, inputs); err != nil {
		r.failStep(i, err)
	} else {
		r.finishStep(i, []tensor.Tensor{output})
	}
}

func (r *run) callModel(i int, inputs []tensor.Tensor) error {
	node := &r.graph.Nodes[i]
	v, err := r.node.Catalog.Resolve(r.job.Context, node.Model, node.Version)
	if err != nil {
		return infer.Errorf(infer.Unavailable, "%v", err)
	}
	parameters, err := r.version.Parameters.Overlay(r.job.Parameters)
	if err != nil {
		return err
	}
	request := infer.Request{Deadline: r.job.Deadline, Parameters: parameters, Headers: r.job.Headers, Inputs: inputs, Outputs: node.Outputs}
	done := func(reply infer.Reply) {
		r.pool.Run(r.waiting, func() {
			defer r.failOnPanic()
			if reply.Err != nil {
				r.failStep(i, reply.Err)
			} else {
				r.finishStep(i, reply.Outputs)
			}
		})
	}
	// Starting does not block or call done. Under the lock, end cannot miss the new request.
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over {
		return nil
	}
	if r.job.Lane == infer.Tasks {
		r.steps[i].cancel = r.startChild(node, v, request, done)
		return nil
	}
	sent, err := r.node.Caller.Start(v, request, call.Wait, done)
	if err == nil {
		r.steps[i].cancel = sent.Cancel
	}
	return err
}

func (r *run) finishStep(i int, outputs []tensor.Tensor) {
	var ready []int
	r.mu.Lock()
	r.steps[i].outputs, r.steps[i].cancel = outputs, nil
	for _, next := range r.graph.Nodes[i].Feeds {
		if r.steps[next].unmet--; r.steps[next].unmet == 0 {
			ready = append(ready, next)
		}
	}
	r.left--
	last := r.left == 0
	if r.job.Progress != nil {
		r.job.Progress(1 - float64(r.left)/float64(len(r.steps)))
	}
	r.mu.Unlock()
	for _, next := range ready {
		r.startStep(next)
	}
	if last {
		r.end(r.collectOutputs())
	}
}

func (r *run) collectOutputs() ([]tensor.Tensor, error) {
	outputs := make([]tensor.Tensor, 0, len(r.graph.Outputs))
	for _, output := range r.graph.Outputs {
		if t, ok := r.tensor(output.Source); ok {
			outputs = append(outputs, t.Renamed(output.Info.Name))
		}
	}
	outputs, err := r.version.CheckOutputs(outputs)
	if wanted := r.job.Outputs; len(wanted) > 0 {
		outputs = slices.DeleteFunc(outputs, func(t tensor.Tensor) bool { return !slices.Contains(wanted, t.Name) })
	}
	return outputs, err
}

func (r *run) tensor(source graph.Source) (tensor.Tensor, bool) {
	if source.Step == graph.EnsembleInput {
		return tensor.Find(r.job.Inputs, source.Tensor)
	}
	return tensor.Find(r.steps[source.Step].outputs, source.Tensor)
}

func (r *run) failStep(i int, err error) {
	r.end(nil, fmt.Errorf("step %q of ensemble %q: %w", r.graph.Nodes[i].Name, r.version.Model, err))
}

func (r *run) failOnPanic() {
	if cause := recover(); cause != nil {
		r.node.Log.Error("an ensemble step panicked", "model", r.version.Model, "panic", cause, "stack", string(debug.Stack()))
		r.end(nil, infer.Errorf(infer.Internal, "%v: internal error: %v", r.version, cause))
	}
}

// end answers the job, once, and withdraws the steps that are still out.
func (r *run) end(outputs []tensor.Tensor, err error) {
	r.mu.Lock()
	if r.over {
		r.mu.Unlock()
		return
	}
	r.over = true
	r.unwatch()
	var cancels []func(error)
	for i := range r.steps {
		if cancel := r.steps[i].cancel; cancel != nil {
			cancels = append(cancels, cancel)
		}
	}
	r.mu.Unlock()
	for _, cancel := range cancels {
		cancel(err)
	}
	r.loads[r.job.Lane].add(-1, r.job)
	if err != nil {
		r.job.Fail(err)
	} else {
		r.job.Succeed(outputs)
	}
}
