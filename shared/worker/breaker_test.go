package worker

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/infer"
)

func recordFailures(b *breaker, n int, code infer.Code) {
	for range n {
		b.record(infer.Errorf(code, "failed"), slog.New(slog.DiscardHandler))
	}
}

func requireBreaker(t *testing.T, b *breaker, wantTripped bool, wantRest time.Duration) {
	t.Helper()
	tripped, rest := b.state()
	require.Equal(t, wantTripped, tripped)
	require.Equal(t, wantRest, rest)
}

func TestBreakerRestsLongerUntilARequestSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &breaker{}
		for range 2 {
			recordFailures(b, tripAfter-1, infer.ModelFailed)
			requireBreaker(t, b, false, 0)
			for _, rest := range []time.Duration{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
				rest *= time.Millisecond
				recordFailures(b, 32, infer.ModelCrashed) // A whole batch counts once.
				requireBreaker(t, b, true, rest)
				time.Sleep(rest)
				requireBreaker(t, b, true, 0)
			}
			b.record(nil, slog.New(slog.DiscardHandler))
			requireBreaker(t, b, false, 0)
		}
	})
}

func TestBreakerIgnoresTheCallersFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &breaker{}
		recordFailures(b, tripAfter-1, infer.ModelFailed)
		for _, code := range []infer.Code{infer.InvalidInput, infer.TooLarge, infer.DeadlineExceeded} {
			recordFailures(b, tripAfter, code)
		}
		requireBreaker(t, b, false, 0)
		recordFailures(b, 1, infer.ModelFailed)
		requireBreaker(t, b, true, firstRest)
	})
}
