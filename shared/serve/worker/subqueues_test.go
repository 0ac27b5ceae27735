package worker_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// keyed is a request whose name is a key's letter, a number, and "+" or "-" for a priority.
func keyed(name string) infer.Request {
	r := request(name)
	priority := map[byte]infer.Priority{'+': infer.High, '-': infer.Low}[name[len(name)-1]]
	r.Headers = infer.WithPriority(map[string]string{infer.HeaderOwner: name[:1]}, priority)
	return r
}

// gateway returns a function that queues requests, as one more process would.
func (m *mesh) gateway() (send func(names string)) {
	queued, err := transport.NewQueue(m.conn, m.catalog, quiet)
	require.NoError(m.t, err)
	m.t.Cleanup(queued.Close)
	return func(names string) {
		for name := range strings.FieldsSeq(names) {
			queued.Send(&transport.Request{Request: keyed(name), Version: m.version, Began: time.Now(), Gauges: &status.Gauges{}}, receiver{m, name})
		}
	}
}

func (m *mesh) trySubmit(name string) (task.Status, error) {
	return m.tasks.Submit(m.t.Context(), task.Submission{Version: m.version, Request: keyed(name)})
}

func (m *mesh) submitKeyed(names string) {
	for name := range strings.FieldsSeq(names) {
		_, err := m.trySubmit(name)
		require.NoError(m.t, err, name)
	}
}

// behindARun has work queue up, in so many messages and subqueues, while a new replica is busy.
func (m *mesh) behindARun(target *worker.Target, h *handler, messages, subqueues int, queueUp func()) {
	r := m.start(time.Second, target)
	m.call("first")
	first := h.next("first")[0]
	queueUp()
	m.awaitBacklog(int64(messages) + 1)
	m.await(func() bool { return r.Listed() == subqueues })
	first.echo()
}

// runAny answers so many calls of Handle, and returns the names in each.
func (h *handler) runAny(calls int) (batches []string) {
	for range calls {
		var names []string
		for _, p := range receive(h.t, h.handed) {
			names = append(names, p.name())
			p.echo()
		}
		batches = append(batches, strings.Join(names, " "))
	}
	return batches
}

func numbered(key, sign string, count int) (names string) {
	for i := range count {
		names += key + strconv.Itoa(i) + sign + " "
	}
	return names
}

func TestPrioritiesGoInOrderInBothLanes(t *testing.T) {
	m := newMesh(t)
	target, h := m.target(1)
	m.behindARun(target, h, 7, 6, func() {
		m.submitKeyed("t1- t2 t3+")
		m.gateway()("a1- a2- a3 a4+")
	})
	h.run("a4+", "t3+", "a3", "t2", "a1-", "a2-", "t1-")
}

func TestLowWorkMovesUnderHighLoad(t *testing.T) {
	m := newMesh(t)
	target, h := m.target(1)
	m.behindARun(target, h, 22, 2, func() { m.gateway()(numbered("a", "+", 20) + "b0- b1-") })
	runs := h.runAny(22)
	require.Equal(t, []int{8, 17}, []int{slices.Index(runs, "b0-"), slices.Index(runs, "b1-")}, runs)
}

func TestKeysTakeTurnsAcrossGateways(t *testing.T) {
	m := newMesh(t)
	target, h := m.target(1)
	m.behindARun(target, h, 22, 2, func() {
		m.gateway()(numbered("a", "", 10))
		m.gateway()(numbered("ax", "", 10))
		m.gateway()("b0 b1")
	})
	require.Subset(t, h.runAny(4), []string{"b0", "b1"})
	h.runAny(18)
}

func TestANewReplicaFindsEveryKeysTasksEvenWithoutTheirConsumer(t *testing.T) {
	m := newMesh(t)
	m.submitKeyed("a0 b0-")
	m.gateway()("c0+")
	m.awaitBacklog(3)
	depths, err := queue.Depths(t.Context(), m.conn.JS)
	require.NoError(t, err)
	both := depths[wire.StreamName(infer.Live, model)].Plus(depths[wire.StreamName(infer.Tasks, model)])
	require.Equal(t, []int64{3, 1, 1}, []int64{both.Undelivered, both.High, both.Low})

	require.NoError(t, m.conn.JS.DeleteConsumer(t.Context(), wire.StreamName(infer.Tasks, model), "v1_low_b"))
	target, h := m.target(1)
	m.start(time.Second, target)
	require.ElementsMatch(t, []string{"a0", "b0-", "c0+"}, h.runAny(3))
	m.awaitBacklog(0)
}

func TestARunningTaskIsListedAtOnceBehindAnothersBacklog(t *testing.T) {
	m := newMesh(t)
	target, h := m.target(1)
	m.behindARun(target, h, 4, 2, func() { m.submitKeyed("a0- a1- a2- b0") })
	running := h.next("b0")[0]
	for _, order := range []task.Order{task.ByModel, task.Newest} {
		page, err := m.tasks.List(t.Context(), task.Query{State: task.Running, Order: order, Limit: 1})
		require.NoError(t, err)
		require.Len(t, page.Tasks, 1)
		require.Equal(t, running.ID, page.Tasks[0].ID)
		require.Empty(t, page.Next, "the waiting tasks are no part of the listing")
	}
	running.echo()
	h.run("a0-", "a1-", "a2-")
}

func TestKeysShareABatch(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Hour} {
		t.Run(wait.String(), func(t *testing.T) {
			m := newMesh(t)
			target, h := m.batching(spec.Batch{MaxRows: 4, MaxWait: wait})
			r, send := m.start(time.Second, target), m.gateway()
			if wait > 0 {
				send("a0 b0 c0 d0")
				require.ElementsMatch(t, strings.Fields("a0 b0 c0 d0"), strings.Fields(h.runAny(1)[0]))
				return
			}
			m.call("first")
			first := h.next("first")[0]
			send("a0 b0 c0 d0")
			m.submitKeyed("e0 f0")
			m.awaitBacklog(7)
			m.await(func() bool { return r.Listed() == 6 })
			first.echo()
			batches := h.runAny(2)
			require.ElementsMatch(t, strings.Fields("a0 b0 c0 d0"), strings.Fields(batches[0]))
			require.ElementsMatch(t, strings.Fields("e0 f0"), strings.Fields(batches[1]))
		})
	}
}

func TestAFullQueueGivesWay(t *testing.T) {
	m := newMesh(t, func(v *spec.Version) { v.Queue.MaxRequests = 6 })
	flood, other := m.gateway(), m.gateway()
	flood("a0 a1 a2 a3 a4 a5-")
	m.awaitBacklog(6)
	other("b0-")
	m.requireFailure("b0-", infer.QueueFull)
	for _, pair := range [][2]string{{"b1", "a5-"}, {"c0", "a4"}, {"d0+", "a3"}} {
		other(pair[0])
		m.requireFailure(pair[1], infer.QueueFull)
		m.await(func() bool {
			counts, _ := queue.Counts(t.Context(), m.conn.JS, wire.StreamName(infer.Live, model))
			r := keyed(pair[0])
			return counts[wire.NewSubqueue(1, r.Share())] == 1
		})
	}
	target, h := m.target(1)
	m.start(time.Second, target)
	h.runAny(6)
	m.requireEchoes("a0", "a1", "a2", "b1", "c0", "d0+")
}

func TestAFullQueueOfTasksKeepsRoomForOthers(t *testing.T) {
	m := newMesh(t, func(v *spec.Version) { v.Tasks.MaxQueued = 10 })
	for _, step := range [][2]string{{numbered("a", "-", 8), "b0-"}, {"b1", "b2"}, {"c0", "d0+"}} {
		m.submitKeyed(step[0])
		_, err := m.trySubmit(step[1])
		require.True(t, infer.HasCode(err, infer.QueueFull), "%s: %v", step[1], err)
	}
	m.awaitBacklog(10)
}
