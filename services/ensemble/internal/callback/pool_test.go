package callback_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
)

func TestRunsInlineOnceAsManyWaitAsThereAreWorkers(t *testing.T) {
	const workers = 2
	pool := callback.NewPool(workers)
	defer pool.Close()
	var waiting atomic.Int64
	finished := make(chan struct{}, workers)
	started, release := make(chan struct{}), make(chan struct{})
	for range workers {
		pool.Run(&waiting, func() { started <- struct{}{}; <-release })
		<-started
	}
	for range workers {
		pool.Run(&waiting, func() { finished <- struct{}{} })
	}
	require.EqualValues(t, workers, waiting.Load())
	require.Empty(t, finished)

	ranInline := false
	pool.Run(&waiting, func() { ranInline = true })
	require.True(t, ranInline)

	close(release)
	for range workers {
		<-finished
	}
	require.Zero(t, waiting.Load())
}
