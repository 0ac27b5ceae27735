package call

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func fill(hold *Hold) (taken int64) {
	for hold.Take(1) == nil {
		taken++
	}
	return taken
}

func TestEachBusyModelLeavesRoomForTheNext(t *testing.T) {
	budget := NewBudget(100, 1600)
	first := budget.Hold("a")
	require.EqualValues(t, 1200, fill(first))
	require.True(t, infer.HasCode(budget.Hold("a").Take(1), infer.QueueFull))
	require.EqualValues(t, 300, fill(budget.Hold("b")))
	require.EqualValues(t, 75, fill(budget.Hold("c")))

	first.Release()
	require.NoError(t, first.Take(500), "a reply that comes too late")
	require.EqualValues(t, 375, budget.used)
}

func TestOneAnswerAtATimeExceedsTheLimit(t *testing.T) {
	budget := NewBudget(100, 1)
	require.EqualValues(t, 400, budget.Limit())
	first, second := budget.Hold("a"), budget.Hold("a")
	require.NoError(t, first.Borrow(5000))
	require.NoError(t, first.Borrow(5000))
	require.NoError(t, second.Borrow(100))
	require.Error(t, second.Borrow(5000))

	first.Return(10_000)
	require.NoError(t, second.Borrow(5000))
	second.Release()
	require.Zero(t, budget.used)
	require.Nil(t, budget.borrower)
}
