package worker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

func generator(v *spec.Version) { v.Yields = v.Outputs }

// reader is a receiver that passes on a stream's responses too.
type reader struct{ receiver }

func (r reader) Receive(frame transport.Frame) bool {
	if !frame.Final && !frame.Heartbeat {
		r.Answer(frame.Frame)
	}
	return !frame.Heartbeat
}

func (l *lane) sendStream(name string, change func(*transport.Request)) transport.Delivery {
	r := &transport.Request{Request: request(name), Version: l.version, Began: time.Now(), Gauges: &status.Gauges{}}
	r.Stream = true
	if change != nil {
		change(r)
	}
	return l.caller.Send(r, reader{receiver{l.mesh, name}})
}

// holdStream returns a stream that came by the lane and runs.
func (l *lane) holdStream(h *handler) (*pending, transport.Delivery) {
	for deadline := time.Now().Add(patience); ; {
		require.True(l.t, time.Now().Before(deadline), "no stream took the lane")
		before := l.queued()
		delivery := l.sendStream("held", nil)
		held := h.next("held")[0]
		if l.queued() == before {
			return held, delivery
		}
		held.echo()
		l.requireEchoes("held")
	}
}

func TestAStreamOnTheLaneIsPacedAndStoppedByItsReader(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lane) {
		target, h := l.admitting(2)
		l.open(patience, target, h)
		held, delivery := l.holdStream(h)
		emitted := make(chan int)
		go func() {
			n := 0
			for ; held.Context.Err() == nil; n++ {
				held.Emit(infer.Reply{Outputs: held.Inputs})
			}
			emitted <- n
		}()
		l.requireResponses("held", 0, wire.StreamWindow)
		delivery.Signal(wire.Signal{Read: 3})
		l.requireResponses("held", wire.StreamWindow, 3)
		delivery.Close(false)
		require.LessOrEqual(t, receive(t, emitted), wire.StreamWindow+3+1)
		require.ErrorIs(t, context.Cause(held.Context), infer.ErrCallerLeft)
	}, generator)
}

func TestALargeResponseByPointerWaitsToBeRead(t *testing.T) {
	l := newLane(t, true, generator)
	target, h := l.admitting(2)
	l.open(patience, target, h)
	held, delivery := l.holdStream(h)
	large := infer.Reply{Outputs: request(strings.Repeat("x", 2*wire.MaxMessageSize)).Inputs}
	go func() {
		held.Emit(large)
		held.Emit(large)
		held.Emit(large)
	}()
	require.True(t, transport.Frame{Frame: receive(t, l.frames)}.Large())
	delivery.Signal(wire.Signal{Read: 1})
	l.requireResponses("held", 1, 1)
	delivery.Close(false)
	require.Equal(t, infer.Cancelled, receive(t, l.frames).Err.Code)
}

func TestAStreamThatHasBegunIsNeverQueued(t *testing.T) {
	l := newLane(t, false, generator)
	target, h := l.admitting(2)
	l.open(patience, target, h)
	held, _ := l.holdStream(h)
	held.Emit(infer.Reply{Outputs: held.Inputs})
	l.requireResponses("held", 0, 1)
	before := l.queued()

	msg, err := l.grants.NextMsg(patience)
	require.NoError(t, err)
	grant, err := wire.DecodeGrant(msg.Data)
	require.NoError(t, err)
	require.NoError(t, l.conn.NATS.Publish(msg.Subject, fmt.Appendf(nil, `{"replica": %q, "gone": true}`, grant.Replica)))
	held.Emit(infer.Reply{Outputs: held.Inputs})
	l.requireResponses("held", 1, 1)
	held.echo()
	l.requireEchoes("held")
	require.Equal(t, before, l.queued())
}

func TestAStreamThatIsSentAgainKeepsToTheQueue(t *testing.T) {
	l := newLane(t, true, generator)
	target, h := l.admitting(2)
	l.open(patience, target, h)
	before := l.queued()
	l.sendStream("again", func(r *transport.Request) { r.Again = true })
	h.run("again")
	l.requireEchoes("again")
	require.Equal(t, before+1, l.queued())
}

func TestStreamsThatRunLeaveTheLaneItsPartOfTheQueuesBound(t *testing.T) {
	l := newLane(t, true, generator, func(v *spec.Version) { v.Queue.MaxRequests = 8 })
	target, h := l.admitting(4)
	l.open(0, target, h)
	for range 3 {
		l.holdStream(h)
	}
}
