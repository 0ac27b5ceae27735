package call

import (
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// Call is a live request from when it is accepted until it is answered, fails, is cancelled or runs out of time.
type Call struct {
	caller  *Caller
	request transport.Request
	ticket  ticket
	done    func(infer.Reply)
	// reservation is charged with the replies as they arrive. It is nil unless the caller is an outside one.
	reservation Reservation
	// index is its place in Caller.calls, and orphaned means that an earlier call of its sequence broke that. Caller.mu guards both.
	index    int
	orphaned bool
	// frames holds the unread responses of a stream, and is nil for any other request.
	frames chan transport.Frame

	mu       sync.Mutex // guards the rest; package transport has the lock order
	span     telemetry.Span
	deadline *time.Timer
	// session is nil for a plain request.
	session *session
	// moved is when a response of a stream last arrived or was read, and zero before the first.
	moved time.Time
	// reruns counts the times that a stream was sent again, and crashed says whether a crash caused one.
	reruns  int
	crashed bool
	// delivery is nil while the call waits for an earlier one of its sequence.
	delivery                  transport.Delivery
	finished, backlog, cached bool
}

// plain is the Receiver of a request that has one answer and may run twice. A transport can
// make up for any loss by sending such a request again, which leaves nothing to watch here.
type plain struct{ *Call }

func (p plain) Receive(frame transport.Frame) bool {
	err := p.charge(frame)
	if err != nil {
		p.Cancel(err)
	}
	return err == nil && frame.Final
}

func (p plain) Answer(frame wire.Frame) { p.finish(frame, true) }
func (p plain) Fail(err error)          { p.Cancel(err) }

// send hands the request to the transport. c.mu is held.
func (c *Call) send() {
	var to transport.Receiver = plain{c}
	if c.session != nil {
		to = c.session
	}
	c.delivery = c.caller.Transport.Send(&c.request, to)
}

// charge finds room for a frame's outputs.
func (c *Call) charge(frame transport.Frame) error {
	if c.reservation == nil {
		return nil
	}
	return c.reservation.Borrow(weight(frame))
}

func weight(frame transport.Frame) int64 {
	return max(frame.Stored.Size, 0) + int64(tensor.DataSize(frame.Outputs))
}

// Cancel fails the call with cause and withdraws the request. It does nothing to a finished call.
func (c *Call) Cancel(cause error) {
	c.finish(wire.Frame{Reply: infer.Reply{Err: infer.AsError(cause), Final: true}}, false)
}

// Backlog reports whether others were left waiting when a replica took the request. It is for use once the call is done.
func (c *Call) Backlog() bool { return c.backlog }

// Cached reports whether the answer that Next has given is an infer.Hit.
func (s *Stream) Cached() bool { return s.call.cached }

// finish ends the call, unless it has ended. answered says whether the frame is a replica's.
func (c *Call) finish(frame wire.Frame, answered bool) {
	c.mu.Lock()
	if c.finished {
		c.mu.Unlock()
		return
	}
	c.finished, c.backlog, c.cached = true, frame.Backlog, frame.Cached()
	c.deadline.Stop()
	breaksSequence := false
	if c.session != nil {
		breaksSequence = c.session.end(frame.Err)
	}
	request, reply := &c.request, frame.Reply
	// Whoever stops a stream that has begun, as the reader of a chat does, has had an answer and has not lost patience with the queue.
	outcome := reply.Err
	if outcome != nil && outcome.Code == infer.Cancelled && !c.moved.IsZero() {
		outcome, c.backlog = nil, c.session.behind
	}
	if c.delivery != nil {
		c.delivery.Close(answered) // Under the lock, so that no Cancel returns while the transport may still publish the inputs.
	} else {
		request.Gauges.Pending.Add(-1)
	}
	c.mu.Unlock()

	if reply.Report != nil && request.Headers[infer.HeaderTimings] != "" {
		c.addTiming(reply.Report)
	}
	now := time.Now()
	request.Gauges.InFlight.Add(-1)
	request.Gauges.Answered(request.Version.Number, reply.Err, request.Began, now)
	c.span.End(reply.Err)
	next := c.caller.leave(c, outcome, breaksSequence, now)
	if next != nil {
		next.proceed()
	}
	c.done(reply)
}

// addTiming puts the call itself before its steps. It takes durations from one clock each, so hosts' clocks may differ.
func (c *Call) addTiming(report *infer.Report) {
	compute := time.Duration(report.ComputeMS * float64(time.Millisecond))
	queue := max(time.Since(c.request.Began)-compute, 0)
	timings := []infer.Timing{{Model: c.request.Version.Model, Version: report.Version, QueueMS: infer.Milliseconds(queue), ComputeMS: report.ComputeMS}}
	for _, step := range report.Timings {
		timings = append(timings, step.Later(queue))
	}
	report.Timings = timings
}
