package worker

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestEveryPriorityAndLaneMovesWhenAllHaveABacklog(t *testing.T) {
	t.Parallel()
	u, served := &urgency{}, map[*feed]int{}
	var feeds []*feed
	for _, priority := range infer.Priorities() {
		feeds = append(feeds, &feed{feedKey: feedKey{lane: infer.Live, priority: priority}}, &feed{feedKey: feedKey{lane: infer.Tasks, priority: priority}})
	}
	for range 900 {
		f := slices.MinFunc(feeds, u.byUrgency)
		u.served(f)
		u.count(feeds, f.priority, f.lane, false)
		served[f]++
	}
	require.Greater(t, served[feeds[0]]+served[feeds[1]], 650)
	for i, f := range feeds {
		require.GreaterOrEqual(t, served[f], 9, "feed %d", i)
	}
}

func TestALineIsInTheOrderOfPrioritiesAndKeys(t *testing.T) {
	t.Parallel()
	// A name is a key's letter, a number, and a sign for the priority.
	for arrivals, want := range map[string]string{
		"a1 a2 a3":             "a1 a2 a3",
		"a1 a2 a3 a4 b1 b2 c1": "a1 a2 b1 c1 a3 b2 a4",
		"a1- a2- a3 a4+ a5+":   "a4+ a5+ a3 a1- a2-",
	} {
		var order lineOrder
		var waiting []*directMessage
		for name := range strings.FieldsSeq(arrivals) {
			p := &directMessage{}
			priority := map[string]infer.Priority{"+": infer.High, "-": infer.Low}[name[2:]]
			p.request[0].Request = infer.Request{ID: name, Headers: infer.WithPriority(map[string]string{infer.HeaderOwner: name[:1]}, priority)}
			waiting = order.insert(waiting, p)
		}
		var got []string
		for _, p := range waiting {
			got = append(got, p.request[0].ID)
		}
		require.Equal(t, want, strings.Join(got, " "))
	}
}
