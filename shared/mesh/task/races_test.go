package task_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const rounds = 100

// cancelAfter gives a rival a head start of some exchanges with the broker, so that rounds meet at every step.
func (b *bench) cancelAfter(ctx context.Context, id string, exchanges int) (task.Status, error) {
	for range exchanges {
		_ = b.broker.Conn.NATS.Flush()
	}
	return b.Cancel(ctx, id)
}

func TestCancelRacesClaimAndFinish(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	claimer := b.claimer("a")
	for round := range rounds {
		id, entry := b.submit("in")
		var cancelled task.Status
		var refusal error
		race(t.Context(),
			func(ctx context.Context) { cancelled, refusal = b.cancelAfter(ctx, id, round%8) },
			func(ctx context.Context) {
				for range round % 5 {
					_ = b.broker.Conn.NATS.Flush()
				}
				if offer, _ := claimer.Inspect(ctx, b.version, entry, false); offer == nil {
					return
				} else if attempt, _ := offer.Claim(ctx); attempt != nil {
					attempt.Succeed(ctx, reply("out"))
				}
			})
		if refusal == nil {
			require.Equal(t, task.Cancelled, cancelled.State)
			require.Equal(t, cancelled, b.get(id).Status)
		} else {
			require.True(t, infer.HasCode(refusal, infer.Conflict), refusal)
			b.requireResult(id, "out")
		}
		offer, verdict := b.offer(claimer, entry)
		require.Nil(t, offer)
		require.True(t, verdict.Finished)
		b.ackAll()
	}
	require.EqualValues(t, rounds, b.count(wire.DoneStream), "each task is announced once")
}

func TestOneOfManyClaimsWins(t *testing.T) {
	b := newBench(t, 3, time.Hour)
	claimers := []*task.Claimer{b.claimer("a"), b.claimer("b"), b.claimer("c")}
	for range rounds {
		id, entry := b.submit("in")
		var won atomic.Int64
		var rivals []func(context.Context)
		for _, claimer := range append(claimers, claimers[0]) {
			rivals = append(rivals, func(ctx context.Context) {
				if offer, _ := claimer.Inspect(ctx, b.version, entry, false); offer == nil {
					return
				} else if attempt, _ := offer.Claim(ctx); attempt != nil {
					won.Add(1)
				}
			})
		}
		race(t.Context(), rivals...)
		require.EqualValues(t, 1, won.Load())
		require.Equal(t, 1, b.get(id).Attempts)
		_, verdict := b.offer(claimers[1], entry)
		require.True(t, verdict.Elsewhere)
	}
}

func TestRetriesRaceEachOtherAndCancel(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	claimer := b.claimer("a")
	for round := range rounds {
		id, entry := b.submit("in")
		require.True(t, b.claim(claimer, entry).Fail(t.Context(), errBroken).Finished)
		b.ackAll()
		retry := func(ctx context.Context) { _, _ = b.Retry(ctx, id) }
		race(t.Context(), retry, retry, func(ctx context.Context) { _, _ = b.cancelAfter(ctx, id, round%10) })

		// Whichever way it went, the task can still be run, once.
		if b.get(id).State == task.Cancelled {
			_, err := b.Retry(t.Context(), id)
			require.NoError(t, err)
		}
		require.Equal(t, task.Queued, b.get(id).State)
		require.EqualValues(t, 1, b.queue().CachedInfo().State.Msgs, "an entry that outlived its record would run")
		attempt := b.claim(claimer, b.lastEntry().Data)
		request, err := attempt.Request()
		require.NoError(t, err)
		require.True(t, attempt.Succeed(t.Context(), infer.Reply{Outputs: request.Inputs, Final: true}).Finished)
		b.requireResult(id, "in")
		b.ackAll()
	}
}

func TestADrainDuringAClaimCostsNoAttempt(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	claimer := b.claimer("a")
	for range rounds {
		id, entry := b.submit("in")
		offer, _ := b.offer(claimer, entry)
		ctx, drain := context.WithCancel(t.Context())
		go drain()
		if attempt, _ := offer.Claim(ctx); attempt != nil {
			attempt.Abandon(ctx)
		}
		require.NoError(t, b.broker.Conn.NATS.Flush())
		require.Equal(t, task.Queued, b.get(id).State)
		require.Zero(t, b.get(id).Attempts)
	}
}

func TestAnAttemptThatWasTakenOverStoresNothing(t *testing.T) {
	b := newBench(t, 3, time.Hour)
	id, entry := b.submit("in")
	cutOff := b.claimer("a")
	late := b.claim(cutOff, entry)
	cutOff.Close()
	successor := b.claim(b.claimer("b"), entry)

	late.SetProgress(0.5)
	<-late.Context.Done()
	require.Equal(t, task.Verdict{}, late.Succeed(t.Context(), reply(large())))
	require.Zero(t, b.payloadMessages())
	require.Equal(t, task.Running, b.get(id).State)
	require.True(t, successor.Succeed(t.Context(), reply("out")).Finished)
	b.requireResult(id, "out")
	require.Equal(t, 2, b.get(id).Attempts)
}

func TestAnOutcomeWaitsForTheBroker(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	id, entry := b.submit("in")
	attempt := b.claim(b.claimer("a"), entry)
	b.broker.Stop()
	verdict := make(chan task.Verdict, 1)
	go func() { verdict <- attempt.Succeed(t.Context(), reply(large())) }()
	b.broker.Restart()
	require.True(t, (<-verdict).Finished)
	b.requireResult(id, large())
}

func TestBackOffDoublesWithJitter(t *testing.T) {
	b := newBench(t, 3, time.Hour)
	claimer, pauses := b.claimer("a"), map[time.Duration]bool{}
	entries := map[string][]byte{}
	for range 10 {
		id, entry := b.submit("in")
		entries[id] = entry
	}
	for _, longest := range []time.Duration{time.Second, 2 * time.Second} {
		for id, entry := range entries {
			attempt := b.claim(claimer, entry)
			before := time.Now().Truncate(time.Microsecond)
			require.False(t, attempt.Fail(t.Context(), errBroken).Finished)
			status := b.get(id).Status
			require.WithinRange(t, status.DueAt, before.Add(longest/2), time.Now().Add(longest))
			require.Equal(t, "broken", status.Error)
			pauses[status.DueAt.Sub(before).Round(50*time.Millisecond)] = true
		}
	}
	require.Greater(t, len(pauses), 4)
}

func TestAStoppingBrokerIsOnlyEverUnavailable(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	queued, _ := b.submit("in")
	finished, entry := b.submit("in")
	require.True(t, b.claim(b.claimer("a"), entry).Succeed(t.Context(), reply(large())).Finished)
	ctx, stop := context.WithCancel(t.Context())
	caller := func(call func() error) func(context.Context) {
		return func(ctx context.Context) {
			for ctx.Err() == nil {
				if err := call(); err != nil && ctx.Err() == nil && !infer.HasCode(err, infer.Unavailable) {
					t.Error(err)
					return
				}
			}
		}
	}
	// An exchange that the broker never answers must not keep a caller out of the next round.
	brief := func(call func(context.Context) error) func(context.Context) {
		return caller(func() error {
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			return call(ctx)
		})
	}
	read := func(id string) func(context.Context) {
		return brief(func(ctx context.Context) error {
			found, err := b.Get(ctx, id, 0, nil)
			if found.State == task.Succeeded {
				_, err = found.Outputs(ctx)
			}
			return err
		})
	}
	submit := brief(func(ctx context.Context) error {
		_, err := b.Submit(ctx, b.submission("in"))
		return err
	})
	race(ctx, read(queued), read(queued), read(finished), submit, submit, func(context.Context) {
		defer stop()
		for range 8 {
			before := b.count(wire.StreamName(infer.Tasks, model))
			b.until(func() bool { return t.Failed() || b.count(wire.StreamName(infer.Tasks, model)) > before+20 })
			b.broker.Restart()
		}
	})
}

func TestAnEntryOfANewerReleaseIsLeftInTheQueue(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	_, entry := b.submit("in")
	entry[1]++ // the format version
	offer, verdict := b.claimer("old").Inspect(t.Context(), b.version, entry, false)
	require.Nil(t, offer)
	require.False(t, verdict.Finished)
	require.Positive(t, verdict.Delay)
}

func TestALostTaskRunsAloneUnlessItHasAttemptsToSpare(t *testing.T) {
	for attempts, want := range map[int][]bool{3: {false, true, true}, 4: {false, false, true, true}} {
		t.Run(strconv.Itoa(attempts), func(t *testing.T) {
			b := newBench(t, attempts, time.Hour)
			_, entry := b.submit("x")
			for i, suspect := range want {
				claimer := b.claimer("owner" + strconv.Itoa(i))
				offer, _ := b.offer(claimer, entry)
				require.Equal(t, suspect, offer.Suspect, "attempt %d", i+1)
				attempt, _ := offer.Claim(t.Context())
				require.NotNil(t, attempt)
				claimer.Close()
			}
		})
	}
}
