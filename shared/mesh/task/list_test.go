package task_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

func TestAClientsPagePassesOverABoundedNumberOfOthersTasks(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	submit := func(client string) (task.Status, error) {
		submission := b.submission("text")
		submission.Client = client
		return b.Submit(t.Context(), submission)
	}
	first, err := submit("shop")
	require.NoError(t, err)
	var others errgroup.Group
	others.SetLimit(100)
	for range task.MaxExamined {
		others.Go(func() error {
			_, err := submit("lab")
			return err
		})
	}
	require.NoError(t, others.Wait())
	last, err := submit("shop")
	require.NoError(t, err)

	for order, want := range map[task.Order][]string{task.ByModel: {first.ID, last.ID}, task.Newest: {last.ID, first.ID}} {
		query := task.Query{Order: order}
		for _, id := range want {
			page, err := b.SeenBy("shop").List(t.Context(), query)
			require.NoError(t, err)
			require.Len(t, page.Tasks, 1)
			require.Equal(t, id, page.Tasks[0].ID)
			query.Cursor = page.Next
		}
		require.Empty(t, query.Cursor)
	}
}
