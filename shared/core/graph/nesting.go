package graph

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// checkNesting refuses an ensemble that reaches any version of itself, or nests too deep.
func checkNesting(v *spec.Version, lookup func(name string) (*spec.Model, bool)) error {
	n := nesting{lookup: lookup, cleared: map[spec.VersionKey]int{}}
	for _, step := range v.ModelSteps() {
		if err := n.descend(step, []string{v.Model}); err != nil {
			return atStep(step.Name, "model").errorf("%v", err)
		}
	}
	return nil
}

type nesting struct {
	lookup func(name string) (*spec.Model, bool)
	// cleared gives the deepest level at which an ensemble has passed, so that
	// one with many callers is not walked once for every path to it.
	cleared map[spec.VersionKey]int
}

// descend follows a step of the last ensemble of trail.
func (n nesting) descend(step spec.Step, trail []string) error {
	if slices.Contains(trail, step.Model) {
		return fmt.Errorf("ensemble %q contains itself: %s -> %s", step.Model, strings.Join(trail, " -> "), step.Model)
	}
	// A missing model or version is reported when the ensemble that names it is checked.
	versions, _ := Targets(step, n.lookup)
	trail = append(slices.Clip(trail), step.Model)
	for _, version := range versions {
		id := version.Key()
		if version.Ensemble == nil || n.cleared[id] >= len(trail) {
			continue
		}
		if len(trail) > maxNesting {
			return fmt.Errorf("ensembles nest more than %d deep: %s", maxNesting, strings.Join(trail, " -> "))
		}
		for _, inner := range version.ModelSteps() {
			if err := n.descend(inner, trail); err != nil {
				return err
			}
		}
		n.cleared[id] = len(trail)
	}
	return nil
}
