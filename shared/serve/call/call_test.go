package call_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

func TestEachCallGetsItsOwnAnswerOnce(t *testing.T) {
	f := newFixture(t, nil)
	first, second := f.send(1), f.send(2)
	toFirst, toSecond := f.next(f.published), f.next(f.published)
	require.Equal(t, values(1), toFirst.Requests[0].Inputs)
	backlogged := answer(20)
	backlogged.Backlog = true
	f.reply(toSecond, backlogged)
	f.reply(toSecond, answer(21))
	f.reply(toFirst, answer(10))
	first.gives(10)
	second.gives(20)
	require.Empty(t, second.reply)
	require.False(t, first.Backlog())
	require.True(t, second.Backlog())
}

func TestACallThatEndsUnansweredLeavesItsQueue(t *testing.T) {
	f := newFixture(t, nil)
	acknowledged := f.send(1)
	f.awaitQueued(1)
	acknowledged.Cancel(infer.ErrCallerLeft)
	acknowledged.fails(infer.Cancelled)
	f.send(2).Cancel(infer.ErrCallerLeft) // Most likely before its acknowledgement.
	f.start(infer.Request{Inputs: values(3), Deadline: time.Now().Add(20 * time.Millisecond)}, call.Refuse).fails(infer.DeadlineExceeded)
	f.awaitQueued(0)
}

func TestALateCallQuotesItsCallersTimeoutHoweverLongItTookToStart(t *testing.T) {
	f := newFixture(t, func(v *spec.Version) { v.Queue.Timeout = 50 * time.Millisecond })
	late := f.start(infer.Request{Inputs: values(1), Timeout: 200 * time.Millisecond, Deadline: time.Now().Add(time.Millisecond)}, call.Refuse)
	require.Contains(t, receive(t, late.reply).Err.Message, "within 200ms")
	capped := f.start(infer.Request{Inputs: values(1), Timeout: time.Hour, Deadline: time.Now().Add(time.Hour)}, call.Refuse)
	require.Contains(t, receive(t, capped.reply).Err.Message, "within 50ms")
}

func TestAFullQueueRefusesOrIsWaitedFor(t *testing.T) {
	f := newFixture(t, func(v *spec.Version) { v.Queue.MaxRequests = 1 })
	first := f.send(1)
	f.send(2).fails(infer.QueueFull)
	f.next(f.published)
	f.next(f.published)
	waiting := f.start(infer.Request{Inputs: values(3)}, call.Wait)
	f.next(f.published)
	again := f.next(f.published)
	first.Cancel(infer.ErrCallerLeft)
	f.reply(again, answer(30))
	waiting.gives(30)
}

func TestAPlainRequestIsSentAgainAfterAReconnection(t *testing.T) {
	f := newFixture(t, nil)
	c := f.send(1)
	original := f.next(f.published)
	f.reconnect()
	require.Equal(t, original, f.next(f.published))
	f.awaitQueued(2)
	f.reply(original, answer(10))
	c.gives(10)
	f.awaitQueued(1) // The caller withdraws the second copy. The first is its replica's to settle.
}

func TestLargeTensorsTravelThroughTheBuckets(t *testing.T) {
	f := newFixture(t, nil)
	conn, large := f.Conn, make([]int32, wire.MaxMessageSize/4)
	large[7] = 7
	c := f.send(large...)
	envelope := f.next(f.published)
	inputs, err := payload.NewBucket(conn, wire.RequestsBucket()).GetTensors(t.Context(), envelope.Requests[0].Stored)
	require.NoError(t, err)
	replies := payload.NewBucket(conn, wire.RepliesBucket())
	stored, err := replies.PutTensors(t.Context(), "answer", inputs)
	require.NoError(t, err)
	f.reply(envelope, wire.Frame{Reply: infer.Reply{Final: true}, Stored: stored})
	c.gives(large...)
	f.awaitMessages("OBJ_"+wire.RepliesBucket().Bucket, 0)
}

// doubling is a transport that wraps another, as a cache would, and changes its answers.
type doubling struct{ transport.Transport }

type doubled struct{ transport.Receiver }

func (d doubling) Send(request *transport.Request, to transport.Receiver) transport.Delivery {
	return d.Transport.Send(request, doubled{to})
}

func (d doubled) Answer(frame wire.Frame) {
	frame.Outputs = append(frame.Outputs, frame.Outputs...)
	d.Receiver.Answer(frame)
}

func TestATransportCanWrapAnother(t *testing.T) {
	f := newFixture(t, nil)
	f.Transport = doubling{f.Transport}
	c := f.send(1)
	f.reply(f.next(f.published), answer(10))
	require.Len(t, receive(t, c.reply).Outputs, 2)
}
