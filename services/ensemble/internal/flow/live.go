package flow

import (
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/graph"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
)

const (
	firstRetryPause = 25 * time.Millisecond
	maxRetryPause   = time.Second
)

// liveStep is a call of a step's model for a live request, with its timeout and retries.
type liveStep struct {
	caller  *call.Caller
	node    *graph.Node
	version *spec.Version
	request infer.Request
	done    func(infer.Reply)

	mu    sync.Mutex // guards the rest
	tries int
	// out is the current try, and nil during the pause before the next.
	out       *call.Call
	pause     *time.Timer
	cancelled bool
}

func (r *run) startLive(node *graph.Node, v *spec.Version, request infer.Request, done func(infer.Reply)) (cancel func(error), err error) {
	s := &liveStep{caller: r.node.Caller, node: node, version: v, request: request, done: done}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cancel, s.try()
}

// try is called with s.mu held.
func (s *liveStep) try() (err error) {
	request := s.request
	if limit := time.Now().Add(s.node.Timeout); s.node.Timeout > 0 && (request.Deadline.IsZero() || limit.Before(request.Deadline)) {
		request.Deadline = limit
	}
	s.tries++
	s.out, err = s.caller.Start(s.version, request, call.Wait, s.receive)
	return err
}

func (s *liveStep) receive(reply infer.Reply) {
	s.mu.Lock()
	s.out = nil
	pause := min(firstRetryPause<<(s.tries-1), maxRetryPause)
	again := reply.Err != nil && !s.cancelled && s.tries <= s.node.Retries &&
		!reply.Err.Code.BadRequest() && !s.version.RunsOnce() && !s.request.Expired(time.Now().Add(pause))
	if again {
		s.pause = time.AfterFunc(pause, s.retry)
	}
	s.mu.Unlock()
	if !again {
		s.done(reply)
	}
}

func (s *liveStep) retry() {
	s.mu.Lock()
	var err error = infer.Errorf(infer.Cancelled, "the step was withdrawn")
	if !s.cancelled {
		err = s.try()
	}
	s.mu.Unlock()
	if err != nil {
		s.done(infer.Reply{Err: infer.AsError(err), Final: true})
	}
}

func (s *liveStep) cancel(cause error) {
	s.mu.Lock()
	s.cancelled = true
	out, paused := s.out, s.pause != nil && s.pause.Stop()
	s.mu.Unlock()
	if out != nil {
		out.Cancel(cause)
	} else if paused {
		s.done(infer.Reply{Err: infer.AsError(cause), Final: true})
	}
}
