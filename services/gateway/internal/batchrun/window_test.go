package batchrun

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAWindowFollowsTheReplicasAndLeavesMostOfTheQueue(t *testing.T) {
	require.Equal(t, narrowest, width(1_000_000, 0))
	require.Equal(t, 2048, width(1_000_000, 1024))
	require.Equal(t, widest, width(1_000_000, 1<<20))
	require.Equal(t, 25, width(100, 1024))
	require.Equal(t, 1, width(2, 1))
}

func TestAKeyWithManyBatchesGetsNoMorePlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		w := newWindow(func(context.Context) int { return 1 })
		ran := make(chan string)
		for _, owner := range []string{"many", "many", "many", "many", "many", "one"} {
			share := w.share(owner)
			go func() {
				for share.take(ctx, 1) == nil {
					time.AfterFunc(time.Millisecond, func() {
						select {
						case ran <- owner:
							share.giveBack(1)
						case <-ctx.Done():
						}
					})
				}
			}()
		}
		lines := map[string]int{}
		for range 100 {
			lines[<-ran]++
		}
		require.InDelta(t, 50, lines["one"], 2)
	})
}

func TestLongLinesNarrowTheWindow(t *testing.T) {
	w := newWindow(func(context.Context) int { return narrowest })
	first, second := w.share(""), w.share("")
	require.NoError(t, first.take(t.Context(), windowBytes+1))
	require.False(t, second.tryTake(1))
	first.close()
	require.True(t, second.tryTake(1))
}
