package status

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestOnlyACycleWithNoFreePlaceIsADeadlock(t *testing.T) {
	model := func(places, held int, awaits ...string) ModelReport {
		return ModelReport{Revisions: []Revision{{State: Serving}}, Places: places, CallsReport: CallsReport{Awaits: awaits, HeldRuns: held}}
	}
	deadlock := func(models map[string]ModelReport) string {
		return CallGraph{Reports: []Report{{Models: models}}, Lookup: func(string) (*spec.Model, bool) { return nil, false }}.Deadlock("a")
	}
	require.Contains(t, deadlock(map[string]ModelReport{"a": model(2, 2, "b"), "b": model(1, 1, "a")}), "every place of a and b")
	require.Empty(t, deadlock(map[string]ModelReport{"a": model(2, 1, "b"), "b": model(1, 1, "a")}), "a has room")
	require.Empty(t, deadlock(map[string]ModelReport{"a": model(2, 2, "a", "slow"), "slow": model(1, 0)}), "a place will come free")
	require.Empty(t, deadlock(map[string]ModelReport{"a": model(1, 1, "absent")}), "a replica may yet come")
}
