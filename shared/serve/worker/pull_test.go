package worker

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestLanesAlternateWhenBothHaveABacklog(t *testing.T) {
	t.Parallel()
	q, feeds := &urgency{}, []*feed{{feedKey: feedKey{lane: infer.Tasks}}, {feedKey: feedKey{lane: infer.Live}}}
	order := ""
	for suspects := 2; len(order) < 22; {
		f := slices.MinFunc(feeds, q.byUrgency)
		suspect := f.lane == infer.Tasks && suspects > 0
		q.served(f)
		q.count(feeds, f.priority, f.lane, suspect)
		switch {
		case suspect:
			order, suspects = order+"S", suspects-1
		case f.lane == infer.Tasks:
			order += "T"
		default:
			order += "."
		}
	}
	require.Equal(t, "........S.S.T........T", order)
}
