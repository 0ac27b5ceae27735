package call

import (
	"time"
	"weak"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A request for one answer has the queue's timeout for all of its work. A stream has that time for its first response,
// and then again whenever a response arrives or is read. So it lasts for as long as it flows, and ends if either its
// producer or its reader stalls. A deadline that the caller gave bounds the whole of both.

// setLimits settles whether a request streams, and how long it may take.
func setLimits(v *spec.Version, request *infer.Request, now time.Time) {
	latest := now.Add(v.Queue.Timeout)
	request.Stream = v.Streams(request)
	if request.Stream {
		request.StartBy = infer.Earlier(request.StartBy, latest)
		return
	}
	request.StartBy = time.Time{}
	if request.Deadline.IsZero() || latest.Before(request.Deadline) {
		request.Deadline, request.Timeout = latest, 0
	}
}

// onDeadline is the function of the call's timer. Go keeps a stopped timer for a while, and with it all that its function
// refers to, so that of a call with large inputs refers to it weakly. The Caller has every call that is open.
func (c *Call) onDeadline() func() {
	const largeInputs = 1 << 20
	if tensor.DataSize(c.request.Inputs) < largeInputs {
		return c.expire
	}
	call := weak.Make(c)
	return func() {
		if open := call.Value(); open != nil {
			open.expire()
		}
	}
}

// expire runs on the call's timer. A stream does not move that for each response, so it may find that there is time left.
func (c *Call) expire() {
	c.mu.Lock()
	flowing := !c.moved.IsZero()
	var err error
	if flowing && !c.finished {
		err = c.checkFlow(time.Now())
	}
	c.mu.Unlock()
	if !flowing {
		err = infer.Errorf(infer.DeadlineExceeded, "%v did not answer within %v; %s", c.request.Version, c.timeUntil(c.request.Due()), c.whyLate())
	}
	if err != nil {
		c.Cancel(err)
	}
}

// checkFlow gives the error of a stream that has begun and run out of time, or else sets the timer again. c.mu is held.
func (c *Call) checkFlow(now time.Time) error {
	r, unread := &c.request, len(c.frames) > 0
	if unread && c.session.progress.Busy {
		c.moved = now // The reader's work has limits of its own.
	}
	stalls := c.moved.Add(r.Version.Queue.Timeout)
	switch {
	case r.Expired(now):
		return infer.Errorf(infer.DeadlineExceeded, "the stream of %v did not end within the request's timeout of %v", r.Version, c.timeUntil(r.Deadline))
	case now.Before(stalls):
		c.deadline.Reset(infer.Earlier(stalls, r.Deadline).Sub(now))
		return nil
	case unread:
		return infer.Errorf(infer.DeadlineExceeded, "the stream of %v was not read for %v, which is its queue.timeout", r.Version, r.Version.Queue.Timeout)
	default:
		return infer.Errorf(infer.DeadlineExceeded, "the stream of %v gave no response for %v, which is its queue.timeout", r.Version, r.Version.Queue.Timeout)
	}
}

// timeUntil is the time from the call's beginning, rounded for a message. The caller's own timeout began a little earlier, and is quoted as it was given.
func (c *Call) timeUntil(limit time.Time) time.Duration {
	if r := &c.request; r.Timeout > 0 && limit.Equal(r.Deadline) {
		return r.Timeout
	}
	timeout := max(limit.Sub(c.request.Began), 0)
	if timeout >= time.Millisecond {
		return timeout.Round(time.Millisecond)
	}
	return timeout.Round(time.Microsecond)
}
