package task_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// endAndDie stores a task's final record, and stops as if killed before the announcement, and so before the entry is removed.
func (b *bench) endAndDie(end func(context.Context)) {
	b.t.Helper()
	_, err := b.js.Publish(b.t.Context(), wire.DonePrefix+"other", nil)
	require.NoError(b.t, err)
	b.limit(wire.DoneStream, int64(b.count(wire.DoneStream)))
	changes, err := b.broker.Conn.NATS.SubscribeSync(wire.ChangedSubject(model, wire.Any))
	require.NoError(b.t, err)
	ctx, die := context.WithCancel(b.t.Context())
	race(ctx, end, func(context.Context) {
		defer die()
		for status := (task.Status{State: task.Queued}); !status.State.Final(); {
			msg, err := changes.NextMsg(time.Minute)
			require.NoError(b.t, err)
			description, _, err := wire.DecodeTask(msg.Data)
			require.NoError(b.t, err)
			require.NoError(b.t, json.Unmarshal(description, &status))
		}
	})
	b.limit(wire.DoneStream, -1)
	require.EqualValues(b.t, 1, b.queue().CachedInfo().State.Msgs)
}

func (b *bench) awaitExpiry() {
	b.t.Helper()
	b.until(func() bool { return b.count(wire.RecordsName(model)) == 0 })
}

func (b *bench) announced() (status task.Status) {
	b.t.Helper()
	msg, err := b.stream(wire.DoneStream).GetLastMsgForSubject(b.t.Context(), wire.DonePrefix+model)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(msg.Data, &status))
	return status
}

func TestAnEntryThatOutlastsItsRecordIsNotQueuedAgain(t *testing.T) {
	ends := map[task.State]func(b *bench, id string, entry []byte){
		task.Succeeded: func(b *bench, _ string, entry []byte) {
			attempt := b.claim(b.claimer("a"), entry)
			b.endAndDie(func(ctx context.Context) { attempt.Succeed(ctx, reply("out")) })
		},
		task.Failed: func(b *bench, _ string, entry []byte) {
			attempt := b.claim(b.claimer("a"), entry)
			b.endAndDie(func(ctx context.Context) { attempt.Fail(ctx, errBroken) })
		},
		task.Cancelled: func(b *bench, id string, _ []byte) {
			b.endAndDie(func(ctx context.Context) { _, _ = b.Cancel(ctx, id) })
		},
	}
	finders := map[string]func(b *bench, id string, entry []byte){
		"a replica": func(b *bench, _ string, entry []byte) {
			offer, verdict := b.claimer("b").Inspect(b.t.Context(), b.version, entry, false)
			require.Nil(b.t, offer)
			require.True(b.t, verdict.Finished)
		},
		"a read": func(b *bench, id string, _ []byte) {
			_, err := b.Get(b.t.Context(), id, 0, nil)
			require.True(b.t, infer.HasCode(err, infer.NotFound), err)
		},
		"a cancel": func(b *bench, id string, _ []byte) {
			_, err := b.Cancel(b.t.Context(), id)
			require.True(b.t, infer.HasCode(err, infer.NotFound), err)
		},
		"a listing": func(b *bench, _ string, _ []byte) {
			page, err := b.List(b.t.Context(), task.Query{Model: model})
			require.NoError(b.t, err)
			require.Empty(b.t, page.Tasks)
		},
		"a sweep": func(b *bench, _ string, _ []byte) {
			require.NoError(b.t, b.SweepEndings(b.t.Context()))
			require.Zero(b.t, b.count(wire.EndingsStream))
		},
	}
	cases := map[task.State][]string{
		task.Succeeded: {"a replica", "a read", "a cancel"}, task.Failed: {"a listing"}, task.Cancelled: {"a replica", "a sweep"},
	}
	for state, names := range cases {
		for _, name := range names {
			t.Run(string(state)+" and found by "+name, func(t *testing.T) {
				b := newBench(t, 1, time.Second)
				id, entry := b.submit("in")
				ends[state](b, id, entry)
				b.awaitExpiry()
				b.broker.Restart()

				finders[name](b, id, entry)
				require.Zero(t, b.queue().CachedInfo().State.Msgs)
				require.Equal(t, id, b.announced().ID)
				require.Equal(t, state, b.announced().State)
			})
		}
	}
}

func TestAKeyIsFreeOnceItsTaskHasExpiredEvenIfItsEntryIsLeft(t *testing.T) {
	b := newBench(t, 1, time.Second)
	submit := func(text string) task.Status {
		submission := b.submission(text)
		submission.Key = "key"
		status, err := b.Submit(t.Context(), submission)
		require.NoError(t, err)
		return status
	}
	first := submit("first")
	require.True(t, b.claim(b.claimer("a"), b.lastEntry().Data).Succeed(t.Context(), reply("out")).Finished)
	b.awaitExpiry()

	require.Equal(t, first.ID, submit("second").ID)
	b.until(func() bool { return time.Since(b.lastEntry().Time) > time.Second }) // The first's ending is looked at now.
	require.Equal(t, task.Queued, b.get(first.ID).State)
	request, err := b.claim(b.claimer("b"), b.lastEntry().Data).Request()
	require.NoError(t, err)
	require.Equal(t, texts("second"), request.Inputs)
}

func TestAReplicaThatWakesAfterATaskHasExpiredDoesNotRunIt(t *testing.T) {
	b := newBench(t, 1, time.Second)
	_, entry := b.submit("in")
	frozen := b.claimer("frozen")
	offer, _ := b.offer(frozen, entry)
	require.True(t, b.claim(b.claimer("a"), entry).Succeed(t.Context(), reply("out")).Finished)
	b.ackAll()
	require.NoError(t, b.SweepEndings(t.Context()))
	b.awaitExpiry()

	attempt, _ := offer.Claim(t.Context())
	require.Nil(t, attempt)
	offer, _ = frozen.Inspect(t.Context(), b.version, entry, false)
	require.Nil(t, offer)
	require.Zero(t, b.count(wire.RecordsName(model)))
}

func TestAnEnqueuedMessageThatOutlastsItsTaskMakesNoOther(t *testing.T) {
	b := newBench(t, 1, time.Second)
	published, err := b.js.Publish(t.Context(), wire.EnqueuePrefix+model, nil)
	require.NoError(t, err)
	submission := b.submission("in")
	submission.Origin, submission.Enqueued = "enqueued", published.Sequence
	_, err = b.Submit(t.Context(), submission)
	require.NoError(t, err)
	require.True(t, b.claim(b.claimer("a"), b.lastEntry().Data).Succeed(t.Context(), reply("out")).Finished)
	b.ackAll()
	b.awaitExpiry()
	require.NoError(t, b.SweepEndings(t.Context()))

	status, err := b.Submit(t.Context(), submission)
	require.NoError(t, err)
	require.Equal(t, task.Succeeded, status.State)
	require.Zero(t, b.queue().CachedInfo().State.Msgs)
	require.NoError(t, b.stream(wire.IntakeName(model)).Purge(t.Context()))
	require.NoError(t, b.SweepEndings(t.Context()))
	require.Zero(t, b.count(wire.EndingsStream))
}

func TestASweepLeavesOnlyTheEndingOfARecordThatIsStillToCome(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	claimer := b.claimer("a")
	finish := func(n int) {
		for range n {
			_, entry := b.submit("in")
			require.True(t, b.claim(claimer, entry).Succeed(t.Context(), reply("out")).Finished)
		}
	}
	finish(150)
	b.ackAll()
	id, entry := b.submit("in")
	attempt := b.claim(claimer, entry)
	records := b.stream(wire.RecordsName(model)).CachedInfo().Config
	small := records
	small.MaxMsgSize = 4 << 10
	_, err := b.js.UpdateStream(t.Context(), small)
	require.NoError(t, err)
	require.False(t, attempt.Succeed(t.Context(), reply(large()[:8<<10])).Finished)
	finish(3) // Their entries stay, as if their acks were lost.

	require.NoError(t, b.SweepEndings(t.Context()))
	require.EqualValues(t, 1, b.count(wire.EndingsStream))
	require.EqualValues(t, 1, b.queue().CachedInfo().State.Msgs)
	require.Equal(t, task.Running, b.get(id).State)
}

func TestAnOutcomeThatHasLostIsNotAnnouncedAfterTheExpiry(t *testing.T) {
	for name, late := range map[string]bool{"it follows the winner": false, "it follows the expiry": true} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 1, time.Second)
			id, entry := b.submit("in")
			lasting := *b.version // Only the winner's record would expire within the test, however slow the machine.
			lasting.Tasks.Keep = time.Hour
			b.version = &lasting
			attempt := b.claim(b.claimer("a"), entry)
			b.endAndDie(func(ctx context.Context) { _, _ = b.Cancel(ctx, id) })
			if late {
				b.awaitExpiry()
			}
			require.False(t, attempt.Succeed(t.Context(), reply("out")).Finished)
			b.awaitExpiry()

			require.NoError(t, b.SweepEndings(t.Context()))
			require.Equal(t, task.Cancelled, b.announced().State)
		})
	}
}
