package call

import (
	"context"
	"io"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// Reservation is an outside caller's part of the process's request memory.
type Reservation interface {
	Borrow(bytes int64) error
	Return(bytes int64)
}

// Stream reads the responses to one request, from one goroutine at a time. A request that does not stream has exactly one.
type Stream struct {
	call *Call
	// frames is nil for a request that does not stream.
	frames <-chan transport.Frame
	ended  chan struct{}
	final  infer.Reply
	// given is the size of the response that the reader has.
	given   int64
	backlog bool
}

// Open is Start for any request, which streams if spec.Version.Streams says so. The caller must Close the stream.
func (c *Caller) Open(v *spec.Version, request infer.Request, whenFull WhenFull) (*Stream, error) {
	return c.openStream(v, request, whenFull, nil)
}

// Serve is Open for an API. Each response counts against the reservation from its arrival until the next is asked for.
func (c *Caller) Serve(reservation Reservation, v *spec.Version, request infer.Request) (*Stream, error) {
	return c.openStream(v, request, Refuse, reservation)
}

// Do is Serve for one answer, and waits for it. If ctx ends first, the request is withdrawn.
func (c *Caller) Do(ctx context.Context, reservation Reservation, v *spec.Version, request infer.Request) (infer.Reply, error) {
	if v.Streaming {
		return infer.Reply{}, errStreams(v)
	}
	request.Stream = false
	stream, err := c.Serve(reservation, v, request)
	if err != nil {
		return infer.Reply{}, err
	}
	return stream.Next(ctx) // It leaves nothing to close.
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
	s.frames = s.call.frames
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
	case !reply.Final || s.frames != nil && len(reply.Outputs) == 0:
		return infer.Reply{}, io.EOF
	default:
		s.final = infer.Reply{}
		return reply, nil
	}
}

// Ready reports whether Next would return a response without waiting for the producer. A
// reader that is behind can then pass several on in one write, which is most of the cost of a small one.
func (s *Stream) Ready() bool { return len(s.frames) > 0 }

// read completes a response, and tells the producer in time that there is room for more.
func (s *Stream) read(ctx context.Context, frame transport.Frame) (reply infer.Reply, err error) {
	c := s.call
	s.given, s.backlog = weight(frame), frame.Backlog
	large := frame.Large()
	if frame.Payload != nil {
		defer frame.Discard()
		frame.Outputs, err = frame.Payload.Fetch(ctx)
	}
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		} else {
			err = c.session.lose("a response could not be fetched" + infer.Details(err))
		}
		c.Cancel(err)
		return infer.Reply{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved = time.Now()
	progress := &c.session.progress
	progress.Read++
	if (progress.Read%(wire.StreamWindow/2) == 0 || large) && !c.finished {
		c.delivery.Signal(*progress)
	}
	return frame.Reply, nil
}

// Report is that of a stream's final frame, once Next has given io.EOF. It may be nil.
func (s *Stream) Report() *infer.Report { return s.final.Report }

// Backlog is Call.Backlog for a streaming model, as of the last response that was read.
func (s *Stream) Backlog() bool { return s.backlog }

// SetBusy says whether the reader of a streaming model is at work on a response. One that is not, and does not read, has stalled.
func (s *Stream) SetBusy(busy bool) {
	s.call.mu.Lock()
	defer s.call.mu.Unlock()
	s.call.session.progress.Busy = busy
}

// Close stops the producer, if it is still at work.
func (s *Stream) Close() {
	s.call.Cancel(infer.ErrCallerLeft)
	for len(s.frames) > 0 {
		(<-s.frames).Discard()
	}
}
