package status

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyWhatHasChangedIsDecodedAndCountedAgain(t *testing.T) {
	idle, busy := Key{Model: "idle", Version: 1}, Key{Model: `"busy"`, Version: 1}
	d, l := &decoder{}, newLedger()
	hear := func(id string, arrived int64) {
		sent := message{
			Report: Report{ID: id, Service: Gateway, Started: time.Now().Add(time.Hour).UTC(), Models: map[string]ModelReport{
				idle.Model: {Revisions: []Revision{{Version: 1, State: Serving}}}, busy.Model: {Counts: Counts{Running: arrived}},
			}},
			Tallies: []*keyedTally{{idle, Tally{Arrived: 5}}, {busy, Tally{Arrived: arrived}}},
		}
		body, err := json.Marshal(sent)
		require.NoError(t, err)
		m, ok := d.decode(body)
		require.True(t, ok)
		require.Equal(t, sent, m)
		l.enter(m)
	}
	hear("a", 1)
	idleBefore, busyBefore := l.seen[idle], l.seen[busy]
	hear("a", 3)
	require.Same(t, idleBefore, l.seen[idle])
	require.Equal(t, [2]int64{1, 3}, [2]int64{busyBefore.Arrived, l.seen[busy].Arrived}, "an earlier reading stays as it was")
	hear("b", 3)
	require.Equal(t, [2]int64{10, 6}, [2]int64{l.seen[idle].Arrived, l.seen[busy].Arrived}, "the same figures of another process count too")
}

func TestAFaultyPartSpoilsAReportEachTime(t *testing.T) {
	var d decoder
	for _, part := range []string{`"tallies": [{"arrived": -1}, {}]`, `"tallies": [1]`, `"tallies": 1`, `"models": {"m": [], "n": {}}`, `"models": []`, `"serial": "1"`, `"cut`} {
		for range 2 {
			_, ok := d.decode([]byte(`{"id": "a", "service": "model", ` + part + `}`))
			require.False(t, ok, part)
		}
	}
}

func TestAMemoIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	var m memo[string]
	decode := func(i int) *string { return m.decode(fmt.Sprintf(`"%65534d"`, i), func(*string) bool { return true }) }
	first := decode(0)
	for i := range 100 {
		decode(i)
		require.Same(t, first, decode(0))
	}
	require.LessOrEqual(t, len(m.current)+len(m.last), 2*(memoBytes>>16+1))
}
