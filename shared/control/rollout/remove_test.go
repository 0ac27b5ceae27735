package rollout_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestRemoveRefusesAModelThatIsNeeded(t *testing.T) {
	m := newMesh(t)
	m.mustPush(m.folder().model("a", "first").write("e/model.yaml", ensembleOfA))
	remove := func(name string) error { return rollout.Remove(m.ctx, m.conn, name, true) }
	require.ErrorContains(t, remove("A"), `there is no model "A"; did you mean "a"?`)
	require.ErrorContains(t, remove("a"), `is a step of ensemble "e"`)
	require.NoError(t, remove("e"))

	first := m.submit(m.active("a"))
	require.ErrorContains(t, remove("a"), "has 1 unfinished requests or tasks")
	second := m.submit(m.active("a")) // The refusal has left the queue open.
	m.cancel(first)
	m.cancel(second)

	require.NoError(t, remove("a"))
	require.Empty(t, m.record("a").States())
	for _, stream := range []string{wire.StreamName(infer.Live, "a"), wire.StreamName(infer.Tasks, "a"), wire.RecordsName("a")} {
		_, err := m.conn.JS.Stream(m.ctx, stream)
		require.ErrorIs(t, err, jetstream.ErrStreamNotFound, stream)
	}
}

func TestRemoveNeedsForceForUncollectedResults(t *testing.T) {
	m := newMesh(t)
	m.mustPush(m.folder().model("a", "first"))
	v := m.active("a")
	id := m.submit(v)

	// The test runs the task, as a replica would.
	queue, err := m.conn.JS.Stream(m.ctx, wire.StreamName(infer.Tasks, "a"))
	require.NoError(t, err)
	entry, err := queue.GetMsg(m.ctx, 1)
	require.NoError(t, err)
	claimer, err := m.tasks.NewClaimer("replica")
	require.NoError(t, err)
	defer claimer.Close()
	offer, _ := claimer.Inspect(m.ctx, v, entry.Data, false)
	attempt, _ := offer.Claim(m.ctx)
	require.True(t, attempt.Succeed(m.ctx, infer.Reply{Outputs: []tensor.Tensor{tensor.New("y", tensor.Shape{1}, []float32{2})}}).Finished)
	require.NoError(t, queue.Purge(m.ctx))

	require.ErrorContains(t, rollout.Remove(m.ctx, m.conn, "a", false), "1 uncollected results, of which the oldest is that of task "+id)
	require.NotNil(t, m.record("a").Active)
	require.NoError(t, rollout.Remove(m.ctx, m.conn, "a", true))
	require.Empty(t, m.record("a").States())
}
