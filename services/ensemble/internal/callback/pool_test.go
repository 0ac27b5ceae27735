package callback_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestRunsInlineOnceThePoolIsBackedUp(t *testing.T) {
	const workers, waiting = 2, 2 * callback.WaitingPerWorker
	pool := callback.NewPool(workers)
	defer pool.Close()
	v, gauges := &spec.Version{Batch: &spec.Batch{}}, &status.Gauges{}
	started, release, finished := make(chan struct{}), make(chan struct{}), make(chan struct{}, waiting)
	for range workers {
		pool.Run(v, gauges, func() { started <- struct{}{}; <-release })
		<-started
	}
	for range waiting {
		pool.Run(v, gauges, func() { finished <- struct{}{} })
	}
	require.EqualValues(t, waiting, gauges.CallbacksWaiting.Load())
	require.Empty(t, finished)

	ranInline := false
	pool.Run(v, gauges, func() { ranInline = true })
	require.True(t, ranInline)

	close(release)
	for range waiting {
		<-finished
	}
	require.Zero(t, gauges.CallbacksWaiting.Load())
	require.EqualValues(t, workers+waiting, gauges.CallbacksPooled.Load())
	require.EqualValues(t, 1, gauges.CallbacksInline.Load())
}

func TestKeepsOrderWhereItMatters(t *testing.T) {
	pool := callback.NewPool(1)
	defer pool.Close()
	batch := &spec.Batch{}
	for name, test := range map[string]struct {
		version spec.Version
		ordered int64
	}{
		"sequences":         {spec.Version{Instances: 2, Sequence: &spec.Sequence{}}, 1},
		"ordered":           {spec.Version{Instances: 2, Batch: batch, Ordered: true}, 1},
		"streaming":         {spec.Version{Instances: 2, Streaming: true}, 1},
		"one at a time":     {spec.Version{Instances: 1}, 1},
		"batching":          {spec.Version{Instances: 1, Batch: batch}, 0},
		"several instances": {spec.Version{Instances: 2}, 0},
		"an ensemble":       {spec.Version{Instances: 1, Runtime: spec.RuntimeEnsemble}, 0},
	} {
		gauges, ran := &status.Gauges{}, make(chan struct{})
		pool.Run(&test.version, gauges, func() { close(ran) })
		<-ran
		require.Equal(t, test.ordered, gauges.CallbacksOrdered.Load(), name)
		require.Equal(t, 1-test.ordered, gauges.CallbacksPooled.Load(), name)
	}
}
