package ingress

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func fill(reservation *Reservation) (taken int64) {
	for reservation.Take(1) == nil {
		taken++
	}
	return taken
}

func TestEachBusyModelLeavesRoomForTheNext(t *testing.T) {
	budget := NewBudget(100, 1600)
	first := budget.Reserve("a", "")
	require.EqualValues(t, 1200, fill(first))
	require.True(t, infer.HasCode(budget.Reserve("a", "").Take(1), infer.QueueFull))
	require.EqualValues(t, 300, fill(budget.Reserve("b", "")))
	require.EqualValues(t, 75, fill(budget.Reserve("c", "")))

	first.Release()
	require.NoError(t, first.Take(500), "a reply that comes too late")
	require.EqualValues(t, 375, budget.used)
}

func TestAFloodingKeyLeavesRoomForAnother(t *testing.T) {
	budget := NewBudget(100, 1600)
	require.EqualValues(t, 1200, fill(budget.Reserve("a", "shop")))
	require.EqualValues(t, 300, fill(budget.Reserve("a", "lab")))
}

func TestAModelThatTheBodyNamesHasItsOwnPart(t *testing.T) {
	budget := NewBudget(100, 1600)
	send := func(model string) error {
		reservation := budget.Reserve("", "shop")
		require.NoError(t, reservation.Take(100))
		err := reservation.assign(model)
		if err != nil {
			reservation.Release()
		}
		return err
	}
	for range 12 {
		require.NoError(t, send("a"))
	}
	require.True(t, infer.HasCode(send("a"), infer.QueueFull))
	require.NoError(t, send("b"))
	require.EqualValues(t, 1300, budget.used)
}

func TestOneAnswerAtATimeExceedsTheLimit(t *testing.T) {
	budget := NewBudget(100, 1)
	require.EqualValues(t, 400, budget.Limit())
	first, second := budget.Reserve("a", ""), budget.Reserve("a", "")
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
