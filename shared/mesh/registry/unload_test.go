package registry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestDependentsAreTheStepsThatNoLoadedEnsembleNeeds(t *testing.T) {
	records := map[string]Record{}
	for name, steps := range map[string][]string{
		"top": {"outer", "own"}, "outer": {"inner", "own"}, "inner": {"shared", "deep"}, "other": {"shared"}, "own": nil, "deep": nil, "shared": nil,
	} {
		ensemble := &spec.Ensemble{}
		for _, step := range steps {
			ensemble.Steps = append(ensemble.Steps, spec.Step{Model: step})
		}
		records[name] = Record{Active: &spec.Model{Name: name, Versions: []*spec.Version{{Ensemble: ensemble}}}}
	}
	require.ElementsMatch(t, []string{"outer", "inner", "own", "deep"}, withOwnSteps(records, "outer"))
	records["other"] = Record{Active: records["other"].Active, Unloaded: true}
	require.ElementsMatch(t, []string{"outer", "inner", "own", "deep", "shared"}, withOwnSteps(records, "outer"))
}
