package task_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

func newLenientBench(t *testing.T) *bench {
	b := newBench(t, 5, time.Hour)
	b.version.Tasks.Lenient = true
	return b
}

// lose has so many replicas in turn claim the entry and die.
func (b *bench) lose(entry []byte, times int) {
	for i := range times {
		dying := b.claimer(fmt.Sprint("dying", i))
		b.claim(dying, entry)
		dying.Close()
	}
}

func TestLostReplicasCostNoFailures(t *testing.T) {
	b := newLenientBench(t)
	id, entry := b.submit("a")
	b.lose(entry, 9)
	survivor := b.claimer("survivor")
	require.Positive(t, b.claim(survivor, entry).Fail(t.Context(), errBroken).Delay)
	require.True(t, b.claim(survivor, entry).Succeed(t.Context(), reply("a")).Finished)
	require.Equal(t, 11, b.get(id).Attempts)
}

func TestATaskThatKillsReplicasFailsAloneByDefault(t *testing.T) {
	b := newLenientBench(t)
	killerID, killer := b.submit("killer")
	bystanderID, bystander := b.submit("bystander")
	// Each replica takes both if it may, as on two instances, and dies if it runs the killer.
	for deaths := 0; ; deaths++ {
		require.Less(t, deaths, 100, "the killer is offered for ever")
		replica := b.claimer(fmt.Sprint("replica", deaths))
		offer, _ := b.offer(replica, killer)
		if offer == nil {
			require.True(t, b.claim(replica, bystander).Succeed(t.Context(), reply("b")).Finished)
			break
		}
		require.Equal(t, deaths > 1, offer.Suspect)
		attempt, _ := offer.Claim(t.Context())
		require.NotNil(t, attempt)
		offer, _ = b.offer(replica, bystander)
		attempt, _ = offer.Claim(t.Context())
		require.Equal(t, deaths < 6, attempt != nil)
		replica.Close()
	}
	failed := b.get(killerID)
	require.Equal(t, []any{task.Failed, infer.ModelCrashed, 10}, []any{failed.State, failed.Code, failed.Attempts})
	b.requireResult(bystanderID, "b")
}

func TestAReplicaThatWakesStopsWhatItHasLost(t *testing.T) {
	b := newLenientBench(t)
	_, entry := b.submit("a")
	frozen := b.claimer("frozen")
	stale := b.claim(frozen, entry)
	thaw := frozen.Freeze()
	fresh := b.claim(b.claimer("successor"), entry)
	thaw()
	<-stale.Context.Done()
	require.ErrorContains(t, context.Cause(stale.Context), "taken the task over")
	require.False(t, stale.Abandon(t.Context()).Finished)
	require.True(t, fresh.Succeed(t.Context(), reply("a")).Finished)
}
