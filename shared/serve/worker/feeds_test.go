package worker

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestLanesTakeTurnsWhenBothHaveABacklog(t *testing.T) {
	t.Parallel()
	s, feeds := &slot{}, []*feed{{lane: infer.Tasks}, {lane: infer.Live}}
	turns := ""
	for suspects := 2; len(turns) < 22; {
		f := slices.MinFunc(feeds, s.byUrgency)
		suspect := f.lane == infer.Tasks && suspects > 0
		switch s.countTurn(f, suspect); {
		case suspect:
			turns, suspects = turns+"S", suspects-1
		case f.lane == infer.Tasks:
			turns += "T"
		default:
			turns += "."
		}
	}
	require.Equal(t, "........S.S.T........T", turns)
}
