package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/services/agent/internal/plan"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

const plenty = 1000

func hosts(offers ...status.Offer) (all []plan.Host) {
	for i, offer := range offers {
		all = append(all, plan.Host{ID: string(rune('a' + i)), Offer: offer, Total: offer.Replicas})
	}
	return all
}

// settled plans for a model whose wish has been the same for long.
func settled(s plan.State) map[string]int {
	var p plan.Planner
	start := time.Now()
	p.Plan(s, start, time.Minute)
	return p.Plan(s, start.Add(time.Hour), time.Minute)
}

func TestPlacement(t *testing.T) {
	type offers = []status.Offer
	for name, c := range map[string]struct {
		desired, unmanaged int
		offers             offers
		want               map[string]int
	}{
		"spreads over hosts":                {4, 0, offers{{Replicas: 1, Room: plenty}, {Room: plenty}}, map[string]int{"a": 2, "b": 2}},
		"stops at max":                      {9, 0, offers{{Replicas: 1, Room: plenty}}, map[string]int{"a": 5}},
		"counts replicas started by hand":   {3, 2, offers{{Room: plenty}}, map[string]int{"a": 1}},
		"stays within the GPUs":             {5, 0, offers{{Replicas: 1, Room: 1}, {Capable: true}}, map[string]int{"a": 2, "b": 0}},
		"the first takes turns":             {2, 0, offers{{}, {Capable: true}}, map[string]int{"a": 0, "b": 1}},
		"the first shows what it lacks":     {2, 0, offers{{}, {}}, map[string]int{"a": 1, "b": 0}},
		"tries it if any agent asks":        {0, 0, offers{{Room: plenty}, {Untried: true}}, map[string]int{"a": 1, "b": 0}},
		"waits for one that is loading":     {5, 0, offers{{Replicas: 2, Starting: 1, Room: plenty}}, map[string]int{"a": 2}},
		"but not for an overdue one":        {3, 0, offers{{Replicas: 2, Overdue: 1, Room: plenty}}, map[string]int{"a": 4}},
		"which counts towards max":          {9, 0, offers{{Replicas: 2, Overdue: 1, Room: plenty}}, map[string]int{"a": 5}},
		"and there makes way":               {9, 0, offers{{Replicas: 5, Overdue: 1, Room: plenty}}, map[string]int{"a": 4}},
		"goes when others do its work":      {1, 0, offers{{Replicas: 3, Overdue: 1, Room: plenty}}, map[string]int{"a": 1}},
		"or when there is none":             {0, 0, offers{{Replicas: 1, Overdue: 1, Room: plenty}}, map[string]int{"a": 0}},
		"a slow first try is left alone":    {0, 0, offers{{Replicas: 1, Overdue: 1, Untried: true, Room: plenty}}, map[string]int{"a": 1}},
		"as are slow ones that work awaits": {1, 0, offers{{Replicas: 5, Overdue: 5, Room: plenty}}, map[string]int{"a": 5}},
		"shrinks the fullest":               {2, 0, offers{{Replicas: 3}, {Replicas: 1}}, map[string]int{"a": 1, "b": 1}},
		"keeps one that failed, no more":    {3, 0, offers{{Replicas: 1, Failed: 1, Room: plenty}}, map[string]int{"a": 1}},
		"keeps it also without work":        {0, 0, offers{{Replicas: 1, Failed: 1, Room: plenty}}, map[string]int{"a": 1}},
		"moves from a host that fails":      {1, 0, offers{{Replicas: 1, Failed: 1, Room: plenty}, {Room: 1}}, map[string]int{"a": 1, "b": 1}},
		"and then gives that host up":       {1, 0, offers{{Replicas: 1, Failed: 1, Room: plenty}, {Replicas: 1}}, map[string]int{"a": 0, "b": 1}},
	} {
		state := plan.State{Scale: spec.Scale{Max: 5}, Desired: c.desired, Unmanaged: c.unmanaged, Hosts: hosts(c.offers...)}
		require.Equal(t, c.want, settled(state), name)
	}
}

func TestASlowLoadMeetsTheMinimum(t *testing.T) {
	state := plan.State{Scale: spec.Scale{Min: 1, Max: 5}, Hosts: hosts(status.Offer{Replicas: 1, Overdue: 1, Room: plenty})}
	require.Equal(t, map[string]int{"a": 1}, settled(state))
}

func TestANewLeaderDoesNotShrinkAtOnce(t *testing.T) {
	var p plan.Planner
	state := plan.State{Scale: spec.Scale{Max: 5}, Hosts: hosts(status.Offer{Replicas: 3})}
	require.Equal(t, map[string]int{"a": 3}, p.Plan(state, time.Now(), time.Minute))
}

func TestTheCountFollowsTheMostDesiredLately(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const hold = 10
		scale := spec.Scale{Min: rapid.IntRange(0, 2).Draw(t, "min"), Max: rapid.IntRange(2, 6).Draw(t, "max")}
		wishes := rapid.SliceOfN(rapid.IntRange(0, 8), 1, 100).Draw(t, "wishes")
		var p plan.Planner
		start, planned := time.Now(), map[string]int{}
		for second, desired := range wishes {
			state := plan.State{Scale: scale, Desired: desired,
				Hosts: hosts(status.Offer{Replicas: planned["a"], Room: plenty}, status.Offer{Replicas: planned["b"], Room: plenty})}
			planned = p.Plan(state, start.Add(time.Duration(second)*time.Second), hold*time.Second)
			want := scale.Min
			for _, lately := range wishes[max(second-hold, 0) : second+1] {
				want = max(want, min(lately, scale.Max))
			}
			require.Equal(t, want, planned["a"]+planned["b"], fmt.Sprint("second ", second))
			require.InDelta(t, planned["a"], planned["b"], 1)
		}
	})
}
