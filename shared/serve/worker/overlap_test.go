package worker_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// brisk is both handlers of an instance that takes its next batch during a run. It answers at once until it is told
// to hold, and then passes its jobs to the test.
type brisk struct {
	*handler
	holds atomic.Bool
}

func (b *brisk) Room(infer.Lane) int      { return 2 }
func (*brisk) TakeDeferred() []*infer.Job { return nil }

func (b *brisk) Handle(jobs []*infer.Job) {
	if b.holds.Load() {
		b.handler.Handle(jobs)
		return
	}
	for _, j := range jobs {
		j.Succeed(j.Inputs)
	}
}

func (m *mesh) brisk() (*worker.Target, *brisk) {
	target, h := m.target(4)
	b := &brisk{handler: h}
	target.Batch, target.Handlers, target.Spares = &spec.Batch{MaxRows: 2}, []infer.Handler{b}, []infer.Handler{b}
	return target, b
}

// overlapped returns two batches that a replica has in hand together. It tries again whenever the slot has had to look at its queues.
func (l *lane) overlapped(send func(names ...string)) (first, second []*pending, h *brisk) {
	target, h := l.brisk()
	l.startIn(l.theirs, patience, target)
	for deadline := time.Now().Add(patience); ; {
		require.True(l.t, time.Now().Before(deadline), "no batch was handed over during a run")
		h.holds.Store(false)
		for range 40 {
			send("warm")
			l.requireEchoes("warm")
		}
		h.holds.Store(true)
		names := []string{"a", "b", "c", "d", "e"}
		send(names[0])
		lone := h.next(names[0])[0]
		require.Nil(l.t, lone.Begun, "a lone request stays on the slot's goroutine")
		send(names[1:]...)
		lone.echo()
		l.requireEchoes(names[0])
		first = receive(l.t, h.handed)
		select {
		case second = <-h.handed:
			return first, second, h
		case <-time.After(100 * time.Millisecond):
		}
		h.holds.Store(false)
		echoAll(first)
		for left := len(names) - 1; left > 0; {
			select {
			case <-l.frames:
				left--
			case batch := <-h.handed:
				echoAll(batch)
			}
		}
	}
}

func (l *lane) sendAll(names ...string) {
	for _, name := range names {
		l.send(name)
	}
}

func echoAll(batch []*pending) {
	for _, p := range batch {
		p.echo()
	}
}

func namesOf(batch []*pending) (names []string) {
	for _, p := range batch {
		names = append(names, p.name())
	}
	return names
}

func TestTheNextBatchIsHandedOverDuringARunAndAnsweredAfterIt(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"line", "queue"} {
		t.Run(from, func(t *testing.T) {
			l := newLane(t, true)
			send := l.sendAll
			if from == "queue" {
				send = l.call
			}
			first, second, h := l.overlapped(send)
			h.holds.Store(false)
			require.Len(t, second, 2)
			echoAll(second)
			echoAll(first)
			if from == "queue" { // A bundle of answers may be overtaken on its way.
				l.requireEchoes(namesOf(append(first, second...))...)
				return
			}
			l.requireEchoes(namesOf(first)...)
			l.requireEchoes(namesOf(second)...)
		})
	}
}

func TestABatchBehindAHangGoesToAnotherReplica(t *testing.T) {
	l := newLane(t, true)
	first, second, _ := l.overlapped(l.sendAll)
	other, h := l.target(1)
	l.start(patience, other)
	for range second { // They come through the queue, in any order.
		echoAll(receive(t, h.handed))
	}
	l.requireEchoes(namesOf(second)...)
	echoAll(second)
	echoAll(first)
	l.requireEchoes(namesOf(first)...)
	l.await(func() bool { return room(l.own).Held == 0 })
	require.Empty(t, l.frames, "the batch that was given back has been answered twice")
}

func TestAJobIsPressedOnlyIfOthersWaitBehindIt(t *testing.T) {
	l := newLane(t, true)
	l.call("first", "second")
	l.await(func() bool { return l.depth().Undelivered == 2 })
	target, h := l.target(1)
	l.startIn(l.own, patience, target)
	first := h.next("first")[0]
	require.True(t, first.Pressed)
	first.echo()
	h.run("second")
	l.requireEchoes("first", "second")
	l.awaitBacklog(0)

	lone, _ := l.hold(h, 0)
	require.False(t, lone.Pressed)
	lone.echo()
	l.requireEchoes("held")
}

func TestOverlappingRunsStarveNeitherTheQueueNorTasks(t *testing.T) {
	l := newLane(t, true)
	first, second, h := l.overlapped(l.sendAll)
	l.call("queued")
	id := l.submit("task")
	// A run ends only when a further full batch waits.
	open, seen := [][]*pending{first, second}, map[string]bool{}
	for deadline := time.Now().Add(patience); !seen["queued"] || !seen["task"]; {
		require.True(t, time.Now().Before(deadline), "only these have run: %v", seen)
		for i := room(l.own).Held; i < 8 && room(l.own).Free > 0; i++ {
			l.send(fmt.Sprint("more", i))
		}
		if len(open) == 0 {
			open = append(open, receive(t, h.handed))
		}
		for _, name := range namesOf(open[0]) {
			seen[name] = true
		}
		echoAll(open[0])
		open = open[1:]
		for len(h.handed) > 0 {
			open = append(open, <-h.handed)
		}
		l.dropFrames()
	}
	h.holds.Store(false)
	for _, batch := range open {
		echoAll(batch)
	}
	l.await(func() bool {
		for len(h.handed) > 0 {
			echoAll(<-h.handed)
		}
		return room(l.own).Held == 0
	})
	l.requireTaskEchoes(id, "task")
}
