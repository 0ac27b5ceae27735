package flow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/engine"
	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// source is the streaming step of a request. To the engine it is an ordinary step, each call of which gives its next response.
type source struct {
	run  *run
	step int
	// reading counts the goroutine that waits for a response.
	reading sync.WaitGroup

	mu     sync.Mutex // guards stream and closed
	stream *call.Stream
	closed bool
}

// stream evaluates the graph once for each response of the streaming step. Steps that do
// not depend on it run only the first time. One response is taken through the later steps
// and sent before the next is read, which keeps their order and passes back-pressure on.
func (r *run) stream(request engine.Request) error {
	step := slices.IndexFunc(r.versions, func(v *spec.Version) bool { return v != nil && v.Streaming })
	if step < 0 {
		return infer.Errorf(infer.Unavailable, "no step of %v streams any more; push it again", r.version)
	}
	r.source = &source{run: r, step: step}
	defer r.source.close()
	request.Keep = make([]bool, len(r.graph.Nodes))
	for i, node := range r.graph.Nodes {
		request.Keep[i] = i != step && !slices.ContainsFunc(node.Needs, func(need int) bool { return !request.Keep[need] })
	}
	results := make(chan engine.Result, 1)
	for evaluation := engine.New(request, func(result engine.Result) { results <- result }); ; evaluation = evaluation.Again() {
		r.evaluate(evaluation)
		reply, err := r.answer(<-results)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(reply.Outputs) > 0 {
			r.job.Emit(reply)
		}
		if !evaluation.Answered(step) {
			return nil // It was skipped, or not needed.
		}
	}
}

// next reads one response. The end or failure of the stream ends the whole evaluation.
func (s *source) next(request infer.Request, done func(infer.Reply)) (cancel func(error), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, context.Canceled
	}
	r := s.run
	if s.stream == nil {
		if s.stream, err = r.node.Caller.Open(r.versions[s.step], request, call.Wait); err != nil {
			return nil, err
		}
	}
	ctx, stop := context.WithCancelCause(context.Background())
	s.reading.Go(func() {
		defer stop(nil)
		reply, err := s.stream.Next(ctx)
		if err != nil {
			if ctx.Err() == nil {
				r.abort(fmt.Errorf("step %q of ensemble %q: %w", r.graph.Nodes[s.step].Name, r.version.Model, err))
			}
			reply.Err = infer.AsError(err)
		}
		done(reply)
	})
	return stop, nil
}

func (s *source) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.reading.Wait()
	if s.stream != nil {
		s.stream.Close()
	}
}
