package worker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestABacklogFillsBatchesAndALoneRequestDoesNotWait(t *testing.T) {
	m := newMesh(t)
	m.call("a", "b", "c", "d", "e")
	target, h := m.batching(spec.Batch{MaxRows: 3})
	m.start(0, target)
	h.run("a b c", "d e")
	m.requireEchoes("a", "b", "c", "d", "e")
	m.call("f")
	h.run("f")
	m.requireEchoes("f")
	m.awaitBacklog(0)
}

func TestABatchWaitsUntilItIsFull(t *testing.T) {
	m := newMesh(t)
	target, h := m.batching(spec.Batch{MaxRows: 3, MaxWait: time.Hour})
	r := m.start(0, target)
	for i, name := range []string{"a", "b"} {
		m.call(name)
		m.await(func() bool { return r.Gauges.BatchWaiting.Load() == int64(i+1) })
	}
	m.call("c")
	h.run("a b c")
	m.requireEchoes("a", "b", "c")
}

func TestABatchThatStaysShortRunsAfterMaxWait(t *testing.T) {
	m := newMesh(t)
	target, h := m.batching(spec.Batch{MaxRows: 3, MaxWait: 20 * time.Millisecond})
	m.start(0, target)
	m.call("a")
	h.run("a")
	m.requireEchoes("a")
}

func TestLiveRequestsGoBeforeTasksWithoutStarvingThem(t *testing.T) {
	m := newMesh(t)
	first, second := m.submit("S"), m.submit("T")
	m.call(strings.Split("abcdefghij", "")...)
	target, h := m.target(1)
	m.start(0, target)
	h.run(strings.Split("abcdefghSijT", "")...)
	m.requireTaskEchoes(first, "S")
	m.requireTaskEchoes(second, "T")
	m.awaitBacklog(0)
}

func TestWhatReachesABusySlotGoesToAnotherReplica(t *testing.T) {
	m := newMesh(t)
	target, busy := m.target(1)
	m.start(0, target)
	m.submit("T")
	long := busy.next("T")[0]
	m.call("a")
	live, err := m.conn.JS.Consumer(t.Context(), wire.StreamName(infer.Live, model), wire.ConsumerName(1))
	require.NoError(t, err)
	m.await(func() bool {
		info, err := live.Info(t.Context())
		pullHadExpired := err == nil && info.NumWaiting == 0 && info.NumPending == 1
		return m.handBacks.Load() == 1 || pullHadExpired
	})
	other, free := m.target(1)
	m.start(0, other)
	free.run("a")
	m.requireEchoes("a")
	long.echo()
	m.awaitBacklog(0)
}

func TestTasksThatCannotShareARunAreHandedBack(t *testing.T) {
	for name, test := range map[string]struct {
		batch   spec.Batch
		batches []string
	}{
		"lengths differ":           {spec.Batch{}, []string{"a c", "bb"}},
		"padded":                   {spec.Batch{Pad: map[string]float64{"x": 0}, Trim: map[string][]int{"x": {1}}}, []string{"a bb c"}},
		"padding cannot be undone": {spec.Batch{Pad: map[string]float64{"x": 0}}, []string{"a c", "bb"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t)
			m.submit("a")
			longer := m.submit("bb")
			m.submit("c")
			test.batch.MaxRows = 4
			target, h := m.batching(test.batch)
			m.start(0, target)
			h.run(test.batches...)
			m.requireTaskEchoes(longer, "bb")
			m.await(func() bool { return int(m.handBacks.Load()) == len(test.batches)-1 })
		})
	}
}

func TestADeferredJobRunsWhenTheQueueIsEmpty(t *testing.T) {
	m := newMesh(t)
	m.call("slow", "a", "b")
	target, h := m.target(1)
	h.defers = "slow"
	m.start(0, target)
	h.run("a", "b", "slow")
	m.requireEchoes("a", "b", "slow")
}

func TestExpiredAndInvalidRequestsNeverReachTheHandler(t *testing.T) {
	m := newMesh(t)
	expired, invalid := request("expired"), request("invalid")
	expired.Deadline = time.Now().Add(-time.Second)
	invalid.Inputs[0].Name = "y"
	m.enqueue(expired)
	m.enqueue(invalid)
	m.call("a")
	target, h := m.target(1)
	m.start(0, target)
	m.requireFailure("invalid", infer.InvalidInput)
	h.run("a")
	m.requireEchoes("a")
	m.awaitBacklog(0)
}

func TestStopLetsRunningWorkEndAndLeavesTheRestQueued(t *testing.T) {
	m := newMesh(t)
	m.call("a", "b")
	target, h := m.target(1)
	r := m.start(time.Hour, target)
	running := h.next("a")[0]
	r.Serve(nil, nil) // As Stop does first, at a moment that the test could not see.
	stopped := make(chan struct{})
	go func() { r.stop(); close(stopped) }()
	running.echo()
	receive(t, stopped)
	m.requireEchoes("a")
	m.awaitBacklog(1)
	require.Empty(t, h.handed)
	target.AwaitIdle()
}

func TestWorkThatOutlastsTheDrainGoesToAnotherReplica(t *testing.T) {
	m := newMesh(t)
	m.call("a")
	id := m.submit("T")
	target, h := m.admitting(2)
	r := m.start(10*time.Millisecond, target)
	jobs := h.gatherTwo()
	r.stop()
	require.True(t, infer.HasCode(context.Cause(jobs["a"].Context), infer.Unavailable))
	m.await(func() bool { return m.handBacks.Load() >= 2 })

	other, next := m.target(1)
	m.start(0, other)
	next.run("a", "T")
	m.requireEchoes("a")
	m.requireTaskEchoes(id, "T") // The interruption has not used up its only attempt.
}

func TestStopHandsBackResumableTasksAtOnce(t *testing.T) {
	m := newMesh(t)
	m.call("a")
	m.submit("T")
	target, h := m.admitting(2)
	target.Resumable = true
	r := m.start(time.Hour, target)
	jobs := h.gatherTwo()
	go r.stop()
	receive(t, jobs["T"].Context.Done())
	require.NoError(t, jobs["a"].Context.Err())
	jobs["a"].echo()
	m.requireEchoes("a")
	m.awaitBacklog(1)
}

func pinned(name, revision string) infer.Request {
	r := request(name)
	r.Headers = map[string]string{infer.HeaderPins: revision}
	return r
}

func TestPinnedRequestsRunOnTheirRevision(t *testing.T) {
	m := newMesh(t)
	m.call("a")
	m.enqueue(pinned("b", "new"))
	m.enqueue(pinned("c", "old"))
	m.call("d")
	m.enqueue(pinned("e", "gone"))
	serving, current := m.batching(spec.Batch{MaxRows: 5})
	standby, replaced := m.batching(spec.Batch{MaxRows: 5})
	old := *m.version
	old.Revision, standby.Version = "old", &old
	m.start(0, serving, standby)
	current.run("a b")
	replaced.run("c")
	current.run("d")
	m.requireEchoes("a", "b", "c", "d")
	m.requireFailure("e", infer.Superseded)
	standby.AwaitIdle()
}

func TestAHandlerHoldsManyJobsAndEndsThemInAnyOrder(t *testing.T) {
	m := newMesh(t)
	id := m.submit("T")
	target, h := m.admitting(3)
	m.start(0, target)
	held := h.next("T")[0]
	m.call("a", "b", "c")
	jobs := h.gatherTwo()
	jobs["b"].echo()
	m.requireEchoes("b")
	h.run("c")
	m.requireEchoes("c")
	jobs["a"].echo()
	m.requireEchoes("a")
	held.echo()
	m.requireTaskEchoes(id, "T")
	m.awaitBacklog(0)
}

func TestABundleIsHandledAsRoomAllowsAndAckedAfterItsLastRequest(t *testing.T) {
	m := newMesh(t)
	m.enqueue(request("a"), request("b"), request("c"))
	target, h := m.admitting(2)
	r := m.start(0, target)
	first := h.next("a", "b")
	m.await(func() bool { return r.Gauges.BatchWaiting.Load() == 1 })
	first[1].echo()
	h.run("c")
	m.requireEchoes("b", "c")
	require.EqualValues(t, 1, r.Gauges.Unacked(infer.Live).Load())
	first[0].echo()
	m.requireEchoes("a")
	m.awaitBacklog(0)
}

func TestACallerThatLeavesCancelsOnlyItsOwnOfManyJobs(t *testing.T) {
	m := newMesh(t, func(v *spec.Version) { v.Runtime = spec.RuntimeEnsemble })
	m.call("a", "b")
	target, h := m.admitting(2)
	m.start(0, target)
	jobs := h.gatherTwo()
	m.signal(wire.Signal{RequestID: "a", Stop: true})
	m.requireFailure("a", infer.Cancelled)
	jobs["b"].echo()
	m.requireEchoes("b")
}
