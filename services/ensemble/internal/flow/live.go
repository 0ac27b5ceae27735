package flow

import (
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

const (
	firstRetryPause = 25 * time.Millisecond
	maxRetryPause   = time.Second
)

// liveStep is a call of a step's model for a live request, with its timeout and retries.
type liveStep struct {
	refusals
	request infer.Request
	done    func(infer.Reply)
	// failures and limit belong to whoever handles the current try. A refusal is no failure, and does not move the limit.
	failures int
	limit    time.Time

	mu sync.Mutex // guards the rest
	// out is the current try, and nil during the pause before the next.
	out       *call.Call
	pause     *time.Timer
	cancelled bool
}

func (r *run) startLive(step *step, request infer.Request, done func(infer.Reply)) (cancel func(error), err error) {
	s := &liveStep{refusals: refusals{run: r, step: step}, request: request, done: done}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cancel, s.try()
}

// try is called with s.mu held.
func (s *liveStep) try() (err error) {
	request := s.request
	if timeout := s.step.node.Timeout; timeout > 0 && s.limit.IsZero() {
		s.limit = time.Now().Add(timeout)
	}
	if !s.limit.IsZero() && (request.Deadline.IsZero() || s.limit.Before(request.Deadline)) {
		request.Deadline, request.Timeout = s.limit, s.step.node.Timeout
	}
	if err := s.run.beforeCall(s.step); err != nil {
		return err
	}
	s.out, err = s.run.node.Caller.Start(s.step.version, request, call.Wait, s.receive)
	return err
}

func (s *liveStep) receive(reply infer.Reply) {
	s.mu.Lock()
	backlog := s.out.Backlog()
	s.out = nil
	s.mu.Unlock()
	if reply.Err == nil {
		s.run.noteBacklog(backlog)
		s.done(reply)
		return
	}
	pause, err := s.pauseAfter(reply.Err)
	s.mu.Lock()
	if err == nil && s.cancelled {
		err = reply.Err
	}
	if err == nil {
		s.pause = time.AfterFunc(pause, s.retry)
	}
	s.mu.Unlock()
	if err != nil {
		reply.Err = infer.AsError(err)
		s.done(reply)
	}
}

// pauseAfter gives the time until the next try, or the error with which the step ends.
func (s *liveStep) pauseAfter(failure *infer.Error) (time.Duration, error) {
	if failure.Code == infer.Superseded {
		return s.next()
	}
	pause := min(firstRetryPause<<s.failures, maxRetryPause)
	s.failures, s.limit = s.failures+1, time.Time{}
	if s.failures > s.step.node.Retries || failure.Code.BadRequest() || s.step.version.RunsOnce() || s.request.Expired(time.Now().Add(pause)) {
		return 0, failure
	}
	return pause, nil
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
