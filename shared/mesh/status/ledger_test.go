package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTotalsNeverFallOrCountTwice(t *testing.T) {
	l, key := newLedger(), Key{Model: "m", Version: 1}
	enter := func(id string, started time.Time, serial uint64, arrived int64, gone bool) {
		l.enter(message{Report: Report{ID: id, Started: started, Gone: gone}, Serial: serial, Tallies: []*keyedTally{{key, Tally{Arrived: arrived}}}})
	}
	before, after := l.opened.Add(-time.Hour), l.opened.Add(time.Second)
	enter("old", before, 50, 1000, false)
	enter("old", before, 52, 1010, false)
	enter("old", before, 51, 1005, false) // overtaken
	enter("new", after, 1, 3, false)
	enter("new", after, 2, 7, true)
	enter("new", after, 3, 7, false) // an answer to a roll call, after the last report
	require.EqualValues(t, 1017, sum(l.earlier, l.seen)[key].Arrived)
	require.EqualValues(t, 17, sum(l.seen)[key].Arrived, "what came before is no part of a rate")
}

func TestQuantiles(t *testing.T) {
	var h Histogram
	require.Zero(t, h.Quantile(Seconds, 0.5))
	for ms := range 1000 {
		h.observe(Seconds, float64(ms+1)/1000)
	}
	require.InEpsilon(t, 0.5, h.Quantile(Seconds, 0.5), 0.02)
	require.InEpsilon(t, 0.99, h.Quantile(Seconds, 0.99), 0.02)
	require.EqualValues(t, 25, h.AtMost(Seconds, 0.025))
	h.observe(Seconds, 1e9)
	require.InDelta(t, 8000, h.Quantile(Seconds, 1), 0)
}
