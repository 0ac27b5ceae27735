// Package engine evaluates an ensemble's graph for one request. No goroutine waits
// for an evaluation: each finished call's callback records its outcome and starts
// whatever became ready. How a model is called is left to Models.
package engine

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

var errWithdrawn = infer.Errorf(infer.Cancelled, "its answer was no longer needed")

// Models calls the models of a graph's steps, which it knows by their index.
type Models interface {
	// Version is the version that the step calls.
	Version(step int) *spec.Version
	// Batches reports whether the step's rows are known to be independent.
	Batches(step int) bool
	// Call returns at once. done is called once, on another goroutine or from within cancel.
	Call(step int, inputs []tensor.Tensor, done func([]tensor.Tensor, error)) (cancel func(error), err error)
}

// Request is what an evaluation computes.
type Request struct {
	// Name is the ensemble's, for messages.
	Name       string
	Graph      *graph.Graph
	Inputs     []tensor.Tensor
	Parameters infer.Parameters
	// Outputs names those that are wanted. Empty means all.
	Outputs []string
	Models  Models
	// Keep marks steps whose outputs stay after their last use, for Again. It may be nil.
	Keep []bool
	// Charge is told of each change in the bytes of steps' outputs that are held, and Settled
	// of the share of steps that have ended. They are called under a lock, and must be quick.
	Charge  func(bytes int)
	Settled func(share float64)
}

// Result is the end of an evaluation.
type Result struct {
	// Outputs lacks those whose steps were skipped.
	Outputs []tensor.Tensor
	// Members lists, for each combine that ran, the sources that answered.
	Members map[string][]string
	Err     error
}

type phase int

const (
	unneeded phase = iota
	waiting
	running
	// The phases from here on are settled.
	answered
	skipped
	failed
)

// outcome is how a step ended.
type outcome struct {
	phase   phase
	outputs []tensor.Tensor
	// has marks the rows that the outputs hold, and is nil for all. Without outputs, it marks those that they might have held.
	has     []bool
	members []string
	err     error
}

type step struct {
	outcome
	// demand counts the unsettled steps, and the wanted outputs, that need this one.
	demand int
	cancel func(error)
	// grace runs from a combine's quorum, and waited is set once it has passed.
	grace  *time.Timer
	waited bool
}

// Evaluation is one pass over the graph.
type Evaluation struct {
	Request
	wanted []graph.Output
	done   func(Result)

	mu           sync.Mutex // guards the rest
	steps        []step
	needed, left int
	over         bool
}

// effects is work that a change of state has caused. It is done after the lock is released.
type effects []func()

// New prepares an evaluation. done is called exactly once, after Start or Abort.
func New(request Request, done func(Result)) *Evaluation {
	e := &Evaluation{Request: request, done: done, steps: make([]step, len(request.Graph.Nodes)), wanted: request.Graph.Outputs}
	if len(request.Outputs) > 0 {
		e.wanted = slices.DeleteFunc(slices.Clone(e.wanted), func(output graph.Output) bool { return !slices.Contains(request.Outputs, output.Info.Name) })
	}
	return e
}

// Again prepares another pass over a finished evaluation, in which only the steps that were not kept run.
func (e *Evaluation) Again() *Evaluation {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := New(e.Request, e.done)
	for i, keep := range e.Keep {
		if keep {
			next.steps[i].outcome = e.steps[i].outcome
		}
	}
	return next
}

// Answered reports whether a step gave outputs.
func (e *Evaluation) Answered(step int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.steps[step].phase == answered
}

// Start runs the steps that the wanted outputs need.
func (e *Evaluation) Start() {
	e.change(func(after *effects) {
		for _, output := range e.wanted {
			if source := output.Source.Step; source != graph.EnsembleInput {
				e.steps[source].demand++
			}
		}
		for i := range slices.Backward(e.steps) {
			if s := &e.steps[i]; s.demand > 0 && s.phase == unneeded {
				s.phase = waiting
				e.needed++
				for _, need := range e.Graph.Nodes[i].Needs {
					e.steps[need].demand++
				}
			}
		}
		e.left = e.needed
		for i := range e.steps {
			e.consider(i, after)
		}
	})
}

// Abort ends the evaluation with err, unless it is over, and withdraws the calls that are out.
func (e *Evaluation) Abort(err error) {
	e.change(func(after *effects) { e.finish(Result{Err: err}, after) })
}

// change applies a change of state, ends the evaluation if that decides it, and then does the effects.
func (e *Evaluation) change(apply func(after *effects)) {
	var after effects
	func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.over {
			return
		}
		apply(&after)
		if !e.over {
			e.checkOutputs(&after)
		}
	}()
	for _, effect := range after {
		effect()
	}
}

// report takes the outcome of a running step. It is ignored if the step was withdrawn meanwhile.
func (e *Evaluation) report(i int, o outcome) {
	e.change(func(after *effects) {
		if s := &e.steps[i]; s.phase == running {
			s.cancel = nil // Its call has ended.
			if o.phase == failed {
				o.has = s.has
			}
			e.settle(i, o, after)
		}
	})
}

func (e *Evaluation) fail(i int, err error) {
	e.report(i, outcome{phase: failed, err: e.atStep(i, err)})
}

func (e *Evaluation) atStep(i int, err error) error {
	return fmt.Errorf("step %q of ensemble %q: %w", e.Graph.Nodes[i].Name, e.Name, err)
}

func (e *Evaluation) settle(i int, o outcome, after *effects) {
	s := &e.steps[i]
	e.stop(s, errWithdrawn, after)
	s.outcome = o
	e.Charge(tensor.DataSize(o.outputs))
	e.left--
	e.Settled(1 - float64(e.left)/float64(e.needed))
	node := &e.Graph.Nodes[i]
	for _, next := range node.Feeds {
		e.consider(next, after)
	}
	for _, need := range node.Needs {
		e.release(need, after)
	}
}

// stop withdraws whatever an unsettled step has out.
func (e *Evaluation) stop(s *step, cause error, after *effects) {
	if s.grace != nil {
		s.grace.Stop()
	}
	if cancel := s.cancel; cancel != nil {
		s.cancel = nil
		*after = append(*after, func() { cancel(cause) })
	}
}

// release ends one demand for a step. After the last, its work is withdrawn or its outputs are dropped.
func (e *Evaluation) release(i int, after *effects) {
	s := &e.steps[i]
	s.demand--
	if s.demand > 0 {
		return
	}
	if s.phase < answered {
		e.settle(i, outcome{phase: failed, err: e.atStep(i, errWithdrawn)}, after)
	} else {
		e.drop(i)
	}
}

func (e *Evaluation) drop(i int) {
	if s := &e.steps[i]; e.Keep == nil || !e.Keep[i] {
		e.Charge(-tensor.DataSize(s.outputs))
		s.outputs = nil
	}
}

// checkOutputs ends the evaluation as soon as a wanted output has failed, or all have settled.
func (e *Evaluation) checkOutputs(after *effects) {
	complete := true
	for _, output := range e.wanted {
		v := e.value(output.Source)
		if v.phase == failed {
			e.finish(Result{Err: v.err}, after)
			return
		}
		complete = complete && v.phase >= answered
	}
	if complete {
		e.finish(e.collect(), after)
	}
}

func (e *Evaluation) collect() (result Result) {
	for _, output := range e.wanted {
		v := e.value(output.Source)
		if v.phase == skipped && output.Info.Optional {
			continue
		}
		if v.phase == skipped {
			return Result{Err: infer.Errorf(infer.InvalidInput, "ensemble %q has nothing to give for output %q, since an optional tensor that it needs is absent",
				e.Name, output.Info.Name)}
		}
		if v.Has != nil {
			return Result{Err: infer.Errorf(infer.ModelFailed, "output %q of ensemble %q has %d of %d rows, because `when` skipped the others; "+
				"add a combine, such as `first`, that fills them in", output.Info.Name, e.Name, v.Rows(), v.AllRows())}
		}
		t, err := e.Graph.ToCaller(v.Tensor, output.Info)
		if err != nil {
			return Result{Err: err}
		}
		result.Outputs = append(result.Outputs, t)
	}
	for i := range e.steps {
		if members := e.steps[i].members; members != nil {
			if result.Members == nil {
				result.Members = map[string][]string{}
			}
			result.Members[e.Graph.Nodes[i].Name] = members
		}
	}
	return result
}

func (e *Evaluation) finish(result Result, after *effects) {
	e.over = true
	for i := range e.steps {
		e.stop(&e.steps[i], errWithdrawn, after)
		e.drop(i)
	}
	*after = append(*after, func() { e.done(result) })
}

// value is a source as it is now.
type value struct {
	tensor.Partial
	phase phase
	err   error
}

// value counts an optional tensor that is absent as skipped.
func (e *Evaluation) value(source graph.Source) value {
	o := outcome{phase: answered, outputs: e.Inputs}
	if source.Step != graph.EnsembleInput {
		o = e.steps[source.Step].outcome
	}
	t, present := tensor.Find(o.outputs, source.Tensor)
	if present && source.Step == graph.EnsembleInput {
		t = e.Graph.FromCaller(t)
	}
	if o.phase == answered && !present {
		o.phase = skipped
	}
	return value{Partial: tensor.Partial{Tensor: t, Has: o.has}, phase: o.phase, err: o.err}
}
