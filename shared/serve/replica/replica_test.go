package replica_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func pinned(v *spec.Version) infer.Pins { return infer.NewPins([]string{v.Revision}) }

func TestARevisionLoadsWhenStagedAndServesWhenActive(t *testing.T) {
	m := newMesh(t)
	m.startReplica()
	model := m.stage(map[string]string{"1": "first"})
	v := model.Latest()
	outcome := receive(t, m.loads)
	m.awaitState(v, status.Loading)
	outcome <- nil
	m.awaitState(v, status.Loaded)
	m.activate(model)
	m.awaitState(v, status.Serving)
	require.Equal(t, "first", m.ask(v, ""))
	require.Empty(t, m.loads, "it is loaded once")
}

func TestAFailedLoadIsReportedAndTriedAgain(t *testing.T) {
	m := newMesh(t)
	m.startReplica()
	old := m.serve("1", "old")
	model := m.stage(map[string]string{"1": "new"})
	m.activate(model)
	receive(t, m.loads) <- errors.New("the network is down")
	require.Equal(t, "the network is down", m.awaitState(model.Latest(), status.Failed).Error)
	require.Equal(t, "old", m.ask(old, ""), "the old revision serves meanwhile")

	receive(t, m.loads) <- nil
	require.Empty(t, m.awaitState(model.Latest(), status.Serving).Error)
	require.Equal(t, "new", m.ask(model.Latest(), ""))
}

func TestARolloverFinishesTheOldRevisionsWork(t *testing.T) {
	m := newMesh(t)
	m.startReplica()
	old := m.serve("1", "old")
	running := m.start(old, "stall", "")
	release := receive(t, m.stalled)
	next := m.serve("1", "new")
	queued := m.start(next, "", "")
	m.awaitReport(func(report status.Report) bool {
		_, kept := report.Revision(old)
		return !kept
	})
	require.Empty(t, m.unloaded, "a revision that is dropped stays loaded while it runs")

	close(release)
	require.Equal(t, "old", receive(t, running))
	require.Equal(t, "new", receive(t, queued))
	require.Equal(t, "old", receive(t, m.unloaded))
	require.Equal(t, string(infer.Superseded), m.ask(next, pinned(old)))
}

func TestADroppedVersionLingersUntilItsQueueIsEmpty(t *testing.T) {
	m := newMesh(t)
	m.startReplica()
	first := m.serve("1", "first")
	running := m.start(first, "stall", "")
	release := receive(t, m.stalled)
	queued := m.start(first, "", "")
	m.serve("2", "second")
	// Version 2 is dropped later and has no work, so once it has gone, only its backlog can be keeping version 1.
	third := m.serve("3", "third")
	require.Equal(t, "second", receive(t, m.unloaded))
	m.awaitState(first, status.Serving)

	close(release)
	require.Equal(t, "first", receive(t, running))
	require.Equal(t, "first", receive(t, queued))
	require.Equal(t, "first", receive(t, m.unloaded))
	require.Equal(t, "third", m.ask(third, ""))
}

func TestAReplacedRevisionIsRetainedWhileItIsPinned(t *testing.T) {
	m := newMesh(t)
	m.startReplica()
	first := m.serve("1", "first")
	m.Retention.Retain(pinned(first))
	m.serve("1", "second")
	// The second is replaced later and is not pinned, so once it has gone, only the pin can be keeping the first.
	third := m.serve("1", "third")
	require.Equal(t, "second", receive(t, m.unloaded))
	require.Equal(t, "first", m.ask(third, pinned(first)))
	require.Equal(t, "third", m.ask(third, ""))

	m.Retention.Release(pinned(first))
	require.Equal(t, "first", receive(t, m.unloaded))
}

func TestADrainFinishesRunningWorkAndThenUnloads(t *testing.T) {
	m := newMesh(t)
	stop, stopped := m.startReplica()
	v := m.serve("1", "answer")
	running := m.start(v, "stall", "")
	release := receive(t, m.stalled)
	stop()
	m.awaitReport(func(report status.Report) bool { return report.Draining })
	require.Empty(t, m.unloaded)

	close(release)
	require.Equal(t, "answer", receive(t, running))
	receive(t, stopped)
	require.Len(t, m.unloaded, 1)
}

func TestWorkThatOutlastsADrainGoesToAnotherReplica(t *testing.T) {
	m := newMesh(t)
	m.config.DrainTimeout = 10 * time.Millisecond
	stop, stopped := m.startReplica()
	running := m.start(m.serve("1", "answer"), "stall", "")
	receive(t, m.stalled)
	stop()
	receive(t, stopped)
	require.Len(t, m.unloaded, 1)

	m.startReplica()
	receive(t, m.loads) <- nil
	close(receive(t, m.stalled))
	require.Equal(t, "answer", receive(t, running))
}
