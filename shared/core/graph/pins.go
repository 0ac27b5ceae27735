package graph

import (
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Resolver gives the version that a step calls. Number 0 means the default.
type Resolver func(model string, number int) (*spec.Version, error)

// Pins lists v and all that it calls. A model may be called in several versions. Those that
// steps get by default come first, which is how a nested ensemble knows what was drawn.
func Pins(v *spec.Version, resolve Resolver) (infer.Pins, error) {
	var defaults []string
	found := []*spec.Version{v}
	for i := 0; i < len(found); i++ {
		if found[i].Ensemble == nil {
			continue
		}
		for _, s := range found[i].Ensemble.Steps {
			if s.Model == "" {
				continue
			}
			callee, err := resolve(s.Model, s.Version)
			if err != nil {
				return "", fmt.Errorf("step %q of ensemble %q: %w", s.Name, found[i].Model, err)
			}
			if !slices.Contains(found, callee) {
				found = append(found, callee)
			}
			if s.Version == 0 && !slices.Contains(defaults, callee.Revision) {
				defaults = append(defaults, callee.Revision)
			}
		}
	}
	revisions := defaults
	for _, v := range found {
		if !slices.Contains(revisions, v.Revision) {
			revisions = append(revisions, v.Revision)
		}
	}
	return infer.NewPins(revisions), nil
}
