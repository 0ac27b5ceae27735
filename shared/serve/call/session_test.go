package call_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

func openStream(t *testing.T) (*fixture, *call.Stream, wire.Envelope) {
	f := newFixture(t, func(v *spec.Version) { v.Streaming = true })
	stream, err := f.Open(f.version, infer.Request{Inputs: values(1)}, call.Refuse)
	require.NoError(t, err)
	t.Cleanup(stream.Close)
	return f, stream, f.next(f.published)
}

func response(number int) wire.Frame {
	return wire.Frame{Number: number, Reply: infer.Reply{Outputs: values(int32(number))}}
}

func requireResponse(t *testing.T, stream *call.Stream, number int) {
	t.Helper()
	reply, err := stream.Next(t.Context())
	require.NoError(t, err)
	require.Equal(t, response(number).Outputs, reply.Outputs)
}

func TestAStreamIsReadInOrderAndTellsItsProgress(t *testing.T) {
	f, stream, envelope := openStream(t)
	for number := range wire.StreamWindow {
		f.reply(envelope, response(number))
	}
	for number := range wire.StreamWindow {
		requireResponse(t, stream, number)
	}
	f.awaitSignal(func(s wire.Signal) bool { return s.Read == wire.StreamWindow })
	f.reply(envelope, wire.Frame{Number: wire.StreamWindow, Reply: infer.Reply{Final: true}})
	_, err := stream.Next(t.Context())
	require.ErrorIs(t, err, io.EOF)
}

func TestAStreamThatBreaksOffSaysWhyAndStopsItsProducer(t *testing.T) {
	for why, fault := range map[string]func(*fixture, wire.Envelope){
		"a response was lost": func(f *fixture, envelope wire.Envelope) { f.reply(envelope, response(2)) },
		"its replica died":    func(*fixture, wire.Envelope) {},
	} {
		t.Run(why, func(t *testing.T) {
			f, stream, envelope := openStream(t)
			f.reply(envelope, response(0))
			fault(f, envelope)
			requireResponse(t, stream, 0)
			_, err := stream.Next(t.Context())
			require.ErrorContains(t, err, why)
			f.awaitSignal(func(s wire.Signal) bool { return s.Stop })
		})
	}
}

func TestAStreamIsNeverSentAgain(t *testing.T) {
	f, stream, _ := openStream(t)
	f.reconnect()
	_, err := stream.Next(t.Context())
	require.ErrorContains(t, err, "the link to the broker was cut")
	f.awaitQueued(1)
}

func TestAStreamThatAReplicaHasTakenOutlivesAReconnection(t *testing.T) {
	f, stream, envelope := openStream(t)
	f.reply(envelope, response(0))
	requireResponse(t, stream, 0)
	f.reconnect()
	f.awaitSignal(func(s wire.Signal) bool { return s.Read == 1 && !s.Stop })
	f.reply(envelope, response(1))
	requireResponse(t, stream, 1)
}

func withSequences(v *spec.Version) { v.Sequence = &spec.Sequence{} }

func (f *fixture) step(x int32, start bool) started {
	parameters := infer.Parameters(fmt.Sprintf(`{"sequence_id":"s","sequence_start":%t}`, start))
	return f.start(infer.Request{Inputs: values(x), Parameters: parameters}, call.Refuse)
}

func TestASequenceHasOneRequestOutAtATime(t *testing.T) {
	f := newFixture(t, withSequences)
	owner := f.subscribe(wire.SequenceSubject("m", infer.Sequence{ID: "s"}.Key()))
	first, withdrawn, third := f.step(1, true), f.step(2, false), f.step(3, false)
	require.Equal(t, "s", receive(t, f.ended), "a start closes the sequence before it")
	start := f.next(f.published)
	withdrawn.Cancel(infer.ErrCallerLeft)
	require.NoError(t, f.Conn.NATS.Flush())
	early, _, err := owner.Pending()
	require.NoError(t, err)
	require.Zero(t, early)

	f.reply(start, answer(10))
	first.gives(10)
	next := f.next(owner)
	require.Equal(t, values(3), next.Requests[0].Inputs)
	f.reply(next, answer(30))
	third.gives(30)
}

func TestAStartThatFailsTakesItsFollowersAlongUpToTheNextStart(t *testing.T) {
	f := newFixture(t, withSequences)
	f.subscribe(wire.SequenceSubject("m", infer.Sequence{ID: "s"}.Key())) // An owner that would take them.
	first, second, third, anew := f.step(1, true), f.step(2, false), f.step(3, false), f.step(4, true)
	f.next(f.published)
	first.Cancel(infer.ErrCallerLeft)
	require.Len(t, third.reply, 1)
	second.fails(infer.SequenceLost)
	third.fails(infer.SequenceLost)
	f.reply(f.next(f.published), answer(40))
	anew.gives(40)
}

func TestASequenceIsLostWithoutAnOwnerOrWithASilentOne(t *testing.T) {
	f := newFixture(t, withSequences)
	f.step(1, false).fails(infer.SequenceLost)
	require.Empty(t, f.ended)
	f.subscribe(wire.SequenceSubject("m", infer.Sequence{ID: "s"}.Key()))
	f.step(2, false).fails(infer.SequenceLost)
	require.Equal(t, "s", receive(t, f.ended))
}

func withYields(v *spec.Version) { v.Yields = v.Inputs }

func (f *fixture) openGenerator(request infer.Request) *call.Stream {
	request.Inputs, request.Stream = values(1), true
	stream, err := f.Open(f.version, request, call.Refuse)
	require.NoError(f.t, err)
	f.t.Cleanup(stream.Close)
	return stream
}

func failure(number int, code infer.Code) wire.Frame {
	return wire.Frame{Number: number, Reply: infer.Reply{Err: infer.Errorf(code, "it went wrong"), Final: true}}
}

func TestAGeneratorRunsAgainUntilAResponseHasArrived(t *testing.T) {
	for name, fault := range map[string]func(*fixture, wire.Envelope){
		"crash":    func(f *fixture, first wire.Envelope) { f.reply(first, failure(0, infer.ModelCrashed)) },
		"shutdown": func(f *fixture, first wire.Envelope) { f.reply(first, failure(0, infer.Unavailable)) },
		"death":    func(f *fixture, first wire.Envelope) { f.reply(first, wire.Frame{Heartbeat: true}) },
		"gap":      func(f *fixture, first wire.Envelope) { f.reply(first, response(1)) },
		"death before a heartbeat": func(f *fixture, _ wire.Envelope) {
			f.awaitQueued(1)
			queue, err := f.Conn.JS.Stream(f.t.Context(), wire.StreamName(infer.Live, "m"))
			require.NoError(f.t, err)
			require.NoError(f.t, queue.Purge(f.t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, withYields)
			stream := f.openGenerator(infer.Request{})
			first := f.next(f.published)
			fault(f, first)
			second := f.next(f.published)
			require.True(t, second.Requests[0].Stream)
			f.reply(first, wire.Frame{Reply: infer.Reply{Outputs: values(-1)}}) // The first replica was only slow.
			f.reply(second, response(0))
			requireResponse(t, stream, 0)

			f.reply(second, failure(1, infer.Unavailable))
			_, err := stream.Next(t.Context())
			require.ErrorContains(t, err, "it went wrong")
		})
	}
}

func TestAGeneratorThatKeepsFailingIsGivenUp(t *testing.T) {
	for code, runs := range map[infer.Code]int{infer.ModelFailed: 1, infer.ModelCrashed: 2, infer.Unavailable: 3} {
		t.Run(string(code), func(t *testing.T) {
			f := newFixture(t, withYields)
			stream := f.openGenerator(infer.Request{})
			for range runs {
				f.reply(f.next(f.published), failure(0, code))
			}
			_, err := stream.Next(t.Context())
			require.True(t, infer.HasCode(err, code), err)
		})
	}
}

func TestAGatheredCallIsPlainButStopsWithItsCaller(t *testing.T) {
	f := newFixture(t, withYields)
	gathered := f.send(1)
	request := f.next(f.published).Requests[0]
	require.False(t, request.Stream)
	require.NotZero(t, request.Deadline)
	gathered.Cancel(infer.ErrCallerLeft)
	f.awaitSignal(func(s wire.Signal) bool { return s.Stop })
}

func TestTheQueuesTimeoutBoundsOnlyThePausesOfAStream(t *testing.T) {
	const timeout = time.Second
	open := func(t *testing.T, deadline time.Duration) (*fixture, *call.Stream, wire.Envelope) {
		f := newFixture(t, func(v *spec.Version) { v.Yields, v.Queue.Timeout = v.Inputs, timeout })
		var request infer.Request
		if deadline > 0 {
			request.Deadline = time.Now().Add(deadline)
		}
		stream := f.openGenerator(request)
		return f, stream, f.next(f.published)
	}
	// flow passes responses on until the time is over or the stream has failed.
	flow := func(f *fixture, stream *call.Stream, envelope wire.Envelope, lasts time.Duration) (err error) {
		for number, began := 0, time.Now(); err == nil && time.Since(began) < lasts; number++ {
			f.reply(envelope, response(number))
			_, err = stream.Next(f.t.Context())
			time.Sleep(timeout / 50)
		}
		return err
	}
	t.Run("a producer that falls silent", func(t *testing.T) {
		f, stream, envelope := open(t, 0)
		require.NoError(t, flow(f, stream, envelope, 2*timeout))
		_, err := stream.Next(t.Context())
		require.ErrorContains(t, err, "gave no response for 1s")
	})
	t.Run("a producer that never begins", func(t *testing.T) {
		_, stream, _ := open(t, time.Hour)
		_, err := stream.Next(t.Context())
		require.ErrorContains(t, err, "did not answer within 1s")
	})
	t.Run("the caller's own timeout", func(t *testing.T) {
		f, stream, envelope := open(t, 2*timeout)
		require.ErrorContains(t, flow(f, stream, envelope, patience), "did not end within the request's timeout")
	})
	t.Run("a reader that stalls", func(t *testing.T) {
		f, stream, envelope := open(t, 0)
		f.reply(envelope, response(0))
		f.awaitSignal(func(s wire.Signal) bool { return s.Stop })
		requireResponse(t, stream, 0)
		_, err := stream.Next(t.Context())
		require.ErrorContains(t, err, "was not read for 1s")
	})
}

func TestStoppingABegunStreamCountsAsAnAnswer(t *testing.T) {
	f := newFixture(t, withYields)
	begun := f.openGenerator(infer.Request{})
	first := response(0)
	first.Backlog = true
	f.reply(f.next(f.published), first)
	requireResponse(t, begun, 0)
	f.openGenerator(infer.Request{})

	f.openGenerator(infer.Request{}).Close()
	_, leavers := f.Learned(f.version)
	require.Equal(t, 1, leavers, "that one has lost patience")
	begun.Close()
	paced, leavers := f.Learned(f.version)
	require.Zero(t, leavers)
	require.True(t, paced, "the backlog is still there")
}
