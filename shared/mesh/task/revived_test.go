package task_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestARecordWithoutAnEntryDoesNotRunForGood(t *testing.T) {
	for name, find := range map[string]func(b *bench, id string){
		"a read": func(b *bench, id string) {
			_, err := b.Get(b.t.Context(), id, 0, nil)
			require.True(b.t, infer.HasCode(err, infer.NotFound), err)
		},
		"a cancel": func(b *bench, id string) {
			_, err := b.Cancel(b.t.Context(), id)
			require.True(b.t, infer.HasCode(err, infer.NotFound), err)
		},
		"a sweep": func(b *bench, _ string) { require.NoError(b.t, b.SweepRevived(b.t.Context(), model)) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 1, time.Second)
			revived, entry := b.submit("revived")
			b.claim(b.claimer("a"), entry)
			b.ackAll()
			running, entry := b.submit("running")
			b.claim(b.claimer("b"), entry)
			b.until(func() bool { return time.Since(b.get(running).SubmittedAt) > time.Second/2 }) // No younger task can have expired.

			find(b, revived)
			require.EqualValues(t, 1, b.count(wire.RecordsName(model)))
			require.Equal(t, task.Running, b.get(running).State)
		})
	}
}
