package call

import (
	"context"
	"io"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Reservation is an outside caller's part of the process's request memory.
type Reservation interface {
	Borrow(bytes int64) error
	Return(bytes int64)
}

// Stream reads the responses to one request, from one goroutine at a time. A model that does not stream gives exactly one.
type Stream struct {
	call *Call
	// frames is nil for a model that does not stream.
	frames <-chan wire.Frame
	ended  chan struct{}
	final  infer.Reply
	// given is the size of the response that the reader has.
	given int64
}

// Open is Start for any model. The caller must Close the stream.
func (c *Caller) Open(v *spec.Version, request infer.Request, whenFull WhenFull) (*Stream, error) {
	return c.openStream(v, request, whenFull, nil)
}

// Serve is Open for an API. Each response counts against the reservation from its arrival until the next is asked for.
func (c *Caller) Serve(reservation Reservation, v *spec.Version, request infer.Request) (*Stream, error) {
	return c.openStream(v, request, Refuse, reservation)
}

// Do is Serve for a model with one response, and waits for it. If ctx ends first, the request is withdrawn.
func (c *Caller) Do(ctx context.Context, reservation Reservation, v *spec.Version, request infer.Request) (infer.Reply, error) {
	if v.Streaming {
		return infer.Reply{}, errStreams(v)
	}
	stream, err := c.Serve(reservation, v, request)
	if err != nil {
		return infer.Reply{}, err
	}
	return stream.Next(ctx) // It leaves nothing to close.
}

// charge reports whether there is room for a frame. If not, the call has failed.
func (c *Call) charge(frame wire.Frame) bool {
	if !frame.Heartbeat {
		c.backlog.Store(frame.Backlog)
		c.invited.Store(frame.InvitesBundles)
	}
	if c.reservation == nil {
		return true
	}
	err := c.reservation.Borrow(weight(frame))
	if err != nil && c.version.Sequence != nil {
		c.lose(err.Error()) // Its state has moved on, so the request must not be sent again.
	} else if err != nil {
		c.Cancel(err)
	}
	return err == nil
}

func weight(frame wire.Frame) int64 {
	return max(frame.Stored.Size, 0) + int64(tensor.DataSize(frame.Outputs))
}

func (c *Caller) openStream(v *spec.Version, request infer.Request, whenFull WhenFull, reservation Reservation) (s *Stream, err error) {
	s = &Stream{ended: make(chan struct{})}
	s.call, err = c.start(v, request, whenFull, reservation, func(reply infer.Reply) {
		s.final = reply
		close(s.ended)
	})
	if err != nil {
		return nil, err
	}
	if v.Streaming {
		s.frames = s.call.once.frames
	}
	return s, nil
}

// Next waits for a response, and gives io.EOF after the last. The producer stays
// at most wire.StreamWindow responses ahead of it. If ctx ends, so does the request.
func (s *Stream) Next(ctx context.Context) (infer.Reply, error) {
	if s.given > 0 && s.call.reservation != nil {
		s.call.reservation.Return(s.given)
		s.given = 0
	}
	select {
	case frame := <-s.frames:
		return s.read(ctx, frame)
	case <-s.ended:
	case <-ctx.Done():
		s.call.Cancel(context.Cause(ctx))
		return infer.Reply{}, context.Cause(ctx)
	}
	if len(s.frames) > 0 {
		return s.read(ctx, <-s.frames)
	}
	reply := s.final
	switch {
	case reply.Err != nil:
		return infer.Reply{}, reply.Err
	case s.frames != nil || !reply.Final:
		return infer.Reply{}, io.EOF
	default:
		s.final = infer.Reply{}
		return reply, nil
	}
}

func (s *Stream) read(ctx context.Context, frame wire.Frame) (reply infer.Reply, err error) {
	c := s.call
	s.given = weight(frame)
	if frame.Stored.Name != "" {
		defer c.caller.discard(frame.Stored)
		if frame.Outputs, err = c.caller.replies.GetTensors(ctx, frame.Stored); err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			} else {
				why := "a response could not be fetched" + infer.Details(err)
				c.lose(why)
				err = c.lost(why)
			}
			c.Cancel(err)
			return infer.Reply{}, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.once.read++; (c.once.read%(wire.StreamWindow/2) == 0 || frame.Stored.Name != "") && c.state != finished {
		c.signal(c.once.progress())
	}
	return frame.Reply, nil
}

// Backlog is that of the stream's call.
func (s *Stream) Backlog() bool { return s.call.Backlog() }

// SetBusy says whether the reader of a streaming model is at work on a response. One that is not, and does not read, has stalled.
func (s *Stream) SetBusy(busy bool) {
	s.call.mu.Lock()
	defer s.call.mu.Unlock()
	s.call.once.busy = busy
}

// Close stops the producer, if it is still at work.
func (s *Stream) Close() {
	s.call.Cancel(infer.ErrCallerLeft)
	for len(s.frames) > 0 {
		s.call.caller.discard((<-s.frames).Stored)
	}
}
