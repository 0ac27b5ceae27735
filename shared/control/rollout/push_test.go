package rollout_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestAPushChangesOnlyWhatDiffers(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first").model("b", "first")
	require.Equal(t, []string{"a", "b"}, changed(m.mustPush(f)))
	a, b := m.record("a"), m.active("b")

	outcomes := m.mustPush(f.model("b", "second"))
	require.Len(t, outcomes, 2)
	require.Equal(t, []string{"b"}, changed(outcomes))
	require.NotEqual(t, b.Revision, m.active("b").Revision)

	m.mustPush(m.folder().model("c", "first"))
	require.Equal(t, a, m.record("a"), "neither push has written its record")
}

func TestAChangedSignatureNeedsForceAndAnEmptyQueue(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first")
	m.mustPush(f)
	before := m.record("a")
	f.write("a/model.yaml", otherSignature).model("b", "first")

	_, err := m.push(f, false)
	require.ErrorContains(t, err, "would break its callers")
	id := m.submit(m.active("a"))
	_, err = m.push(f, true)
	require.ErrorContains(t, err, "1 requests are queued for the old ones")
	require.Equal(t, before, m.record("a"))
	require.Empty(t, m.record("b").States(), "a refusal covers the whole folder")

	m.cancel(id)
	outcomes, err := m.push(f, true)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, changed(outcomes))
}

func TestAVersionWithTasksCannotBeDropped(t *testing.T) {
	m := newMesh(t)
	m.mustPush(m.folder().model("a/1", "first"))
	id := m.submit(m.active("a"))
	next := m.folder().model("a/2", "second")
	_, err := m.push(next, true)
	require.ErrorContains(t, err, "has 1 unfinished tasks")

	m.cancel(id)
	m.mustPush(next)
	require.Equal(t, []string{"2"}, m.record("a").Active.VersionNames())
}

func TestAPushMustSuitEnsemblesOutsideItsFolder(t *testing.T) {
	m := newMesh(t)
	m.mustPush(m.folder().model("a/1", "first").write("e/model.yaml", ensembleOfA))
	f := m.folder().model("a/1", "first").model("a/2", "second").write("a/2/model.yaml", otherSignature)
	_, err := m.push(f, false)
	require.ErrorContains(t, err, `this push breaks ensemble "e"`)
	require.Equal(t, 1, m.active("a").Number)

	_, err = m.push(f, true)
	require.NoError(t, err)
	require.Equal(t, 2, m.active("a").Number)
}

func TestModelsBecomeActiveTogetherOnceEveryReplicaHasLoadedThem(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first").model("b", "first")
	m.mustPush(f)
	old, quick, slow := m.active("a"), m.replica(), m.replica()
	done := m.startPush(m.ctx, f.model("a", "second").model("b", "second"))
	a, b := m.awaitStaged("a"), m.awaitStaged("b")
	quick.report(a, status.Loaded)
	quick.report(b, status.Loaded)
	slow.report(a, status.Loaded)
	slow.report(b, status.Loading)

	// No event says that a push has not acted, so it gets as long as this observer takes to see the same reports.
	observer, err := status.Observe(m.conn)
	require.NoError(t, err)
	defer observer.Close()
	observer.Refresh(m.ctx)
	require.Equal(t, old.Revision, m.active("a").Revision)

	slow.report(b, status.Loaded)
	m.awaitActive(a)
	records, _ := m.catalog.Records()
	require.Equal(t, b.Revision, records["b"].Active.Latest().Revision, "a process that sees one change sees both")
	require.Empty(t, done, "the push waits for the replicas to switch")

	for _, r := range []replica{quick, slow} {
		r.report(a, status.Serving)
		r.report(b, status.Serving)
	}
	result := <-done
	require.NoError(t, result.err)
	require.Equal(t, 2, result.outcomes[0].Replicas)
	require.Nil(t, m.record("a").Staged)
}

func TestAFailedLoadChangesNothing(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first")
	m.mustPush(f)
	old, good, bad := m.active("a"), m.replica(), m.replica()
	done := m.startPush(m.ctx, f.model("a", "second").model("b", "first"))
	a, b := m.awaitStaged("a"), m.awaitStaged("b")
	good.report(a, status.Loaded)
	good.report(b, status.Loaded)
	bad.report(a, status.Loaded)
	bad.report(b, status.Failed)

	err := (<-done).err
	require.ErrorContains(t, err, "no module named torch")
	require.ErrorContains(t, err, "nothing was changed")
	require.Equal(t, old.Revision, m.active("a").Revision)
	require.Nil(t, m.record("a").Staged)
	require.Empty(t, m.record("b").States())
}

func TestAnInterruptedPushWithdrawsWhatItStaged(t *testing.T) {
	m := newMesh(t)
	m.replica()
	ctx, interrupt := context.WithCancel(m.ctx)
	defer interrupt()
	done := m.startPush(ctx, m.folder().model("a", "first"))
	m.awaitStaged("a")
	interrupt()
	require.ErrorIs(t, (<-done).err, context.Canceled)
	require.Empty(t, m.record("a").States())
}

func TestAnOvertakenPushFailsAndLeavesTheLaterOneAlone(t *testing.T) {
	m := newMesh(t)
	r := m.replica()
	earlier := m.startPush(m.ctx, m.folder().model("a", "earlier"))
	first := m.awaitStaged("a")
	later := m.startPush(m.ctx, m.folder().model("a", "later"))
	require.ErrorIs(t, (<-earlier).err, registry.ErrChanged)

	second := m.record("a").Staged.Latest()
	require.NotEqual(t, first.Revision, second.Revision)
	r.report(second, status.Serving)
	require.NoError(t, (<-later).err)
	require.Equal(t, second.Revision, m.active("a").Revision)
}

func TestAwaitServedNamesEachModelThatCannotAnswer(t *testing.T) {
	m := newMesh(t)
	var models []*spec.Model
	for _, outcome := range m.mustPush(m.folder().model("a", "first").model("b", "first").write("e/model.yaml", ensembleOfA)) {
		models = append(models, outcome.Model)
	}
	r := m.replica()
	r.report(m.active("a"), status.Failed)
	r.report(m.active("b"), status.Serving)
	r.report(m.active("e"), status.Serving)

	failures, err := rollout.AwaitServed(m.ctx, m.conn, models)
	require.NoError(t, err)
	require.Len(t, failures, 2)
	require.ErrorContains(t, failures["a"], "no module named torch")
	require.EqualError(t, failures["e"], `ensemble "e" needs model "a"`)
}
