package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Trial names what a model's shadow compares: its revision with those that get the traffic, each with its steps, at one
// tolerance. It is the same in every process, and empty without a shadow. Comparisons add up only within one trial.
func (s *State) Trial(name string) string {
	model, found := s.models[name]
	if !found || !model.Shadowed() {
		return ""
	}
	if known, ok := s.trials.Load(name); ok {
		return known.(string)
	}
	hash := sha256.New()
	fmt.Fprint(hash, model.Shadow.Tolerance)
	for _, number := range []int{model.Shadow.Version, 0} {
		s.writeRevisions(hash, name, number, map[*spec.Version]bool{})
	}
	trial := hex.EncodeToString(hash.Sum(nil)[:8])
	s.trials.Store(name, trial)
	return trial
}

// writeRevisions writes those that a call with the given number may reach.
func (s *State) writeRevisions(w io.Writer, name string, number int, written map[*spec.Version]bool) {
	model, found := s.models[name]
	if !found {
		return
	}
	versions, err := model.Addressed(number)
	if err != nil {
		return
	}
	for _, v := range versions {
		if written[v] {
			continue
		}
		written[v] = true
		fmt.Fprint(w, " ", v.Revision)
		for _, step := range v.ModelSteps() {
			s.writeRevisions(w, step.Model, step.Version, written)
		}
	}
}
