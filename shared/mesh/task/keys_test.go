package task_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func (b *bench) submitAs(key string, priority infer.Priority, text string) error {
	sub := b.submission(text)
	sub.Request.Headers = infer.WithPriority(map[string]string{infer.HeaderOwner: key}, priority)
	_, err := b.Submit(b.t.Context(), sub)
	return err
}

func TestAKeyCannotTakeTheLastTenthOfAQueueWithAnotherPriority(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	b.version.Tasks.MaxQueued = 20
	require.NoError(t, b.submitAs("flood", infer.High, "first")) // What the store reads now is soon out of date.
	for range 17 {
		require.NoError(t, b.submitAs("flood", infer.Normal, "more"))
	}
	for _, priority := range []infer.Priority{infer.High, infer.Normal} {
		require.ErrorContains(t, b.submitAs("flood", priority, "too many"), "18 of them this key's")
	}
	require.NoError(t, b.submitAs("quiet", infer.Normal, "a"))
	require.NoError(t, b.submitAs("quiet", infer.High, "b"))
}

func TestAKeysBacklogLeavesStorageForOtherKeys(t *testing.T) {
	b, text := newBench(t, 1, time.Hour), strings.Repeat("x", 64<<10)
	b.LimitStorage(16 << 20) // The model's share is 9.6 MiB, or about 150 such tasks.
	var accepted atomic.Int64
	var floods sync.WaitGroup
	for i := range 8 {
		floods.Go(func() {
			var err error
			for ; err == nil; accepted.Add(1) {
				err = b.submitAs("flood", []infer.Priority{infer.Normal, infer.High}[i%2], text)
			}
			accepted.Add(-1)
			assert.True(t, infer.HasCode(err, infer.QueueFull), "%v", err)
		})
	}
	floods.Wait()
	require.InDelta(t, 138, accepted.Load(), 2)
	for range 100 { // Refusals take no room.
		require.ErrorContains(t, b.submitAs("flood", infer.Low, text), "keys with fewer unfinished tasks")
	}
	for range 10 {
		require.NoError(t, b.submitAs("quiet", infer.Normal, text))
	}
	b.ackAll()
	require.NoError(t, b.submitAs("flood", infer.Normal, text), "its tasks have finished")
}
