package flow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/engine"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

// source is the streaming step of a request. To the engine it is an ordinary step, each call of which gives its next response.
type source struct {
	refusals
	// reading counts the goroutine that waits for a response.
	reading sync.WaitGroup

	// stream belongs to that goroutine.
	stream *call.Stream

	mu     sync.Mutex // guards closed
	closed bool
}

// stream evaluates the graph once for each response of the streaming step. Steps that do
// not depend on it run only the first time. One response is taken through the later steps
// and sent before the next is read, which keeps their order and passes back-pressure on.
func (r *run) stream(request engine.Request) error {
	step := slices.IndexFunc(r.steps, func(s step) bool { return s.streams() })
	if step < 0 {
		return infer.Errorf(infer.Unavailable, "no step of %v streams any more; push it again", r.version)
	}
	r.source = &source{refusals: refusals{run: r, step: &r.steps[step]}}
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
			r.source.setBusy(false) // Slow steps are no stall, but a caller who does not read is.
			r.flowing.Store(true)
			r.job.Emit(reply)
			r.source.setBusy(true)
		}
		if !evaluation.Answered(step) {
			return nil // It was skipped, or not needed.
		}
	}
}

// call reads one response. The end or failure of the stream ends the whole evaluation.
func (s *source) call(request infer.Request, done func(infer.Reply)) (cancel func(error), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, context.Canceled
	}
	r := s.run
	ctx, stop := context.WithCancelCause(context.Background())
	s.reading.Go(func() {
		defer stop(nil)
		reply, err := s.read(ctx, request)
		if err != nil {
			if ctx.Err() == nil {
				r.abort(fmt.Errorf("step %q of ensemble %q: %w", s.step.node.Name, r.version.Model, err))
			}
			reply.Err = infer.AsError(err)
		}
		done(reply)
	})
	return stop, nil
}

// read opens the stream on its first call, and again for as long as replicas refuse it.
func (s *source) read(ctx context.Context, request infer.Request) (reply infer.Reply, err error) {
	for {
		if s.stream == nil {
			if err := s.run.beforeCall(s.step); err != nil {
				return reply, err
			}
			s.stream, err = s.run.node.Caller.Open(s.step.version, request, call.Wait)
			if err != nil {
				return reply, err
			}
			s.stream.SetBusy(true)
		}
		reply, err = s.stream.Next(ctx)
		if !infer.HasCode(err, infer.Superseded) {
			s.run.noteBacklog(s.stream.Backlog())
			return reply, err
		}
		s.stream = nil
		if err := s.await(ctx); err != nil {
			return reply, err
		}
	}
}

// setBusy is for the time between two evaluations.
func (s *source) setBusy(busy bool) {
	s.reading.Wait()
	if s.stream != nil {
		s.stream.SetBusy(busy)
	}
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
