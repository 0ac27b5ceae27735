package worker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func oneSequence(idle time.Duration) func(*spec.Version) {
	return func(v *spec.Version) { v.Sequence = &spec.Sequence{MaxOpen: 1, Idle: idle} }
}

// step makes a request of a sequence. flags are those that are true, such as sequence_start.
func (m *mesh) step(name, id string, flags ...string) infer.Request {
	values := map[string]any{"sequence_id": id}
	for _, flag := range flags {
		values[flag] = true
	}
	parameters, err := infer.NewParameters(values)
	require.NoError(m.t, err)
	r := request(name)
	r.Parameters = parameters
	return r
}

func (m *mesh) sendToOwner(r infer.Request) {
	place, err := r.Sequence()
	require.NoError(m.t, err)
	require.NoError(m.t, m.conn.NATS.PublishRequest(wire.SequenceSubject(model, place.Key()), "unused", envelope(r)))
}

func TestASequenceKeepsItsStateAndItsPlaceUntilItEnds(t *testing.T) {
	m := newMesh(t, oneSequence(time.Hour))
	m.enqueue(m.step("a", "one", "sequence_start"))
	m.enqueue(m.step("z", "two", "sequence_start"))
	target, h := m.target(1)
	m.start(0, target)
	first := h.next("a")[0]
	require.True(t, first.State.New)
	m.awaitBacklog(1) // The start was acked before it ran.
	m.sendToOwner(m.step("b", "one"))
	m.sendToOwner(m.step("c", "one", "sequence_end"))
	first.echo()
	for _, name := range []string{"b", "c"} {
		next := h.next(name)[0]
		require.Equal(t, infer.State{Handle: first.State.Handle}, next.State)
		next.echo()
	}
	require.Equal(t, first.State.Handle, receive(t, h.forgotten))
	second := h.next("z")[0]
	require.NotEqual(t, first.State.Handle, second.State.Handle)
	second.echo()
	m.requireEchoes("a", "b", "c", "z")
}

func TestAnIdleSequenceIsForgotten(t *testing.T) {
	m := newMesh(t, oneSequence(20*time.Millisecond))
	target, h := m.target(1)
	m.start(0, target)
	m.enqueue(m.step("a", "one", "sequence_start"))
	h.run("a")
	m.requireEchoes("a")
	receive(t, h.forgotten)
	m.enqueue(m.step("b", "one"))
	m.requireFailure("b", infer.SequenceLost)
}

func TestASequenceThatStartsAgainEndsOnItsOldOwner(t *testing.T) {
	m := newMesh(t, oneSequence(time.Hour))
	target, old := m.target(1)
	m.start(0, target)
	m.enqueue(m.step("a", "one", "sequence_start"))
	old.run("a")
	other, owner := m.target(1)
	m.start(0, other)
	m.enqueue(m.step("b", "one", "sequence_start"))
	owner.run("b")
	receive(t, old.forgotten)
	m.sendToOwner(m.step("c", "one"))
	owner.run("c")
	m.requireEchoes("a", "b", "c")
	require.Empty(t, old.handed)
}

func TestASequenceGoesOnAfterItsTargetIsWithdrawn(t *testing.T) {
	m := newMesh(t, oneSequence(time.Hour))
	target, h := m.target(1)
	r := m.start(0, target)
	m.enqueue(m.step("a", "one", "sequence_start"))
	h.run("a")
	r.Serve(nil, nil)
	m.sendToOwner(m.step("b", "one", "sequence_end"))
	h.run("b")
	m.requireEchoes("a", "b")
	target.AwaitIdle()
	require.Len(t, h.forgotten, 1)
}

func streaming(v *spec.Version) { v.Streaming = true }

// streamer emits responses for as long as its job is wanted, and then fails it.
type streamer struct{ admits int }

func (s streamer) Room(infer.Lane) int { return max(s.admits, 1) }

func (s streamer) Handle(jobs []*infer.Job) {
	for _, j := range jobs {
		stream := func() {
			for j.Context.Err() == nil {
				j.Emit(infer.Reply{Outputs: j.Inputs})
			}
			j.Emit(infer.Reply{Final: true})
		}
		if s.admits > 0 {
			go stream()
		} else {
			stream()
		}
	}
}

func (m *mesh) requireResponses(name string, from, count int) {
	m.t.Helper()
	for i := range count {
		frame := receive(m.t, m.frames)
		require.Equal(m.t, name, frame.RequestID)
		require.Equal(m.t, from+i, frame.Number)
		require.False(m.t, frame.Final)
	}
}

func TestEachOfManyStreamsIsPacedByItsOwnReader(t *testing.T) {
	m := newMesh(t, streaming)
	target, _ := m.admitting(2)
	target.Handlers[0] = streamer{admits: 2}
	m.start(0, target)
	for _, name := range []string{"a", "b"} {
		m.call(name)
		m.requireResponses(name, 0, wire.StreamWindow)
	}
	m.signal(wire.Signal{RequestID: "b", Read: 3})
	m.requireResponses("b", wire.StreamWindow, 3)
	m.signal(wire.Signal{RequestID: "a", Stop: true})
	m.requireFailure("a", infer.Cancelled)
}

func TestAStalledReaderLosesItsStreamWhenOthersWait(t *testing.T) {
	m := newMesh(t, streaming)
	target, _ := m.target(1)
	target.Handlers[0] = streamer{}
	m.start(0, target)
	m.call("a", "b")
	m.requireResponses("a", 0, wire.StreamWindow)
	require.Eventually(t, func() bool {
		m.signal(wire.Signal{RequestID: "a"}) // The caller lives, but reads nothing.
		return len(m.frames) > 0
	}, patience, 100*time.Millisecond)
	m.requireFailure("a", infer.DeadlineExceeded)
	m.requireResponses("b", 0, wire.StreamWindow)
}
