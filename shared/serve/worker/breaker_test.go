package worker

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

var (
	unlogged  = slog.New(slog.DiscardHandler)
	bothLanes = []infer.Lane{infer.Live, infer.Tasks}
)

func recordFailures(b *breaker, n int, code infer.Code) {
	for range n {
		b.record(infer.Errorf(code, "failed"), time.Now(), unlogged)
	}
}

// restOf waits out the live lane's rest as a slot does, while a peer offers the lanes. It returns how long that took.
func restOf(b *breaker, lanes []infer.Lane) time.Duration {
	began := time.Now()
	for {
		if b.shouldAsk() {
			b.hear("peer", lanes)
		}
		_, wait := b.state(infer.Live, unlogged)
		if wait == 0 {
			return time.Since(began)
		}
		time.Sleep(wait)
	}
}

func TestBreakerRestsLongerUntilARequestSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &breaker{}
		for range 2 {
			recordFailures(b, tripAfter-1, infer.ModelFailed)
			require.Zero(t, restOf(b, bothLanes))
			for _, rest := range []time.Duration{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
				recordFailures(b, 32, infer.ModelCrashed) // A whole batch counts once.
				require.Equal(t, rest*time.Millisecond, restOf(b, bothLanes))
			}
			b.record(nil, time.Now(), unlogged)
			require.Zero(t, restOf(b, bothLanes))
		}
	})
}

func TestBreakerIgnoresTheCallersFaults(t *testing.T) {
	b := &breaker{}
	recordFailures(b, tripAfter-1, infer.ModelFailed)
	for _, code := range []infer.Code{infer.InvalidInput, infer.TooLarge, infer.DeadlineExceeded} {
		recordFailures(b, tripAfter, code)
	}
	require.False(t, b.tripped())
	recordFailures(b, 1, infer.ModelFailed)
	require.True(t, b.tripped())
}

func TestBreakerRestsOnlyWhileAnotherStandsIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &breaker{}
		for range 100 {
			recordFailures(b, 1, infer.ModelFailed)
			require.Zero(t, restOf(b, []infer.Lane{infer.Tasks}))
		}
		time.Sleep(askInterval)
		for range 8 {
			recordFailures(b, 1, infer.ModelFailed)
			restOf(b, bothLanes)
		}
		recordFailures(b, 1, infer.ModelFailed)
		require.LessOrEqual(t, restOf(b, nil), askInterval, "the peer has begun to fail too")

		b.hear("killed", bothLanes)
		require.Equal(t, offerLife, restOf(b, nil))
	})
}

func TestAnOutageDatesFromTheLastSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, worked := &breaker{}, time.Now()
		b.record(nil, time.Now(), unlogged)
		time.Sleep(time.Second)
		recordFailures(b, outageAfter-1, infer.ModelFailed)
		require.Zero(t, b.outage())
		recordFailures(b, 1, infer.ModelFailed)
		require.Equal(t, worked, b.outage())
		b.record(nil, time.Now(), unlogged)
		require.Zero(t, b.outage())
	})
}

func TestAReplicaThatIsBusyForLongIsNoStandIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := &Target{}
		require.Empty(t, target.standsInOn())
		for _, lane := range bothLanes {
			target.stats(lane).lastDemand.Store(time.Now().UnixNano())
		}
		require.Equal(t, bothLanes, target.standsInOn())
		time.Sleep(time.Minute)
		require.Empty(t, target.standsInOn())
		target.tasks.recordRun(time.Minute, 1)
		require.Equal(t, []infer.Lane{infer.Tasks}, target.standsInOn())
	})
}
