package callees

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// push returns the state of the registry that a run belongs to: the one that its own caller named, or else the latest that
// has this revision and the request's pins. A revision that is only staged is in none, and calls what is active.
func (l *Link) push(id string, pins infer.Pins) *registry.State {
	history := l.node.Catalog.History()
	var fits, hasOwn *registry.State
	for _, state := range slices.Backward(history) {
		if !state.Has(l.version.Revision) {
			continue
		}
		if id != "" && state.ID() == id {
			return state
		}
		hasOwn = state
		if hasAll(state, pins) {
			fits = state
		}
	}
	switch {
	case fits != nil:
		return fits
	case hasOwn != nil:
		return hasOwn
	default:
		return history[0]
	}
}

func hasAll(state *registry.State, pins infer.Pins) bool {
	for revision := range pins.Revisions() {
		if !state.Has(revision) {
			return false
		}
	}
	return true
}

// callable pins every revision that a run on a state may be about to call.
func (l *Link) callable(state *registry.State) infer.Pins {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.knownIn != state {
		l.known, l.knownIn = pinsOf(state, l.named), state
	}
	return l.known
}

// pinsOf lists all versions of the models, and of their steps at any depth.
func pinsOf(state *registry.State, models []string) infer.Pins {
	var revisions []string
	models = slices.Clone(models)
	for i := 0; i < len(models); i++ {
		model, ok := state.Model(models[i])
		if !ok {
			continue
		}
		for _, v := range model.Versions {
			revisions = append(revisions, v.Revision)
			for _, step := range v.ModelSteps() {
				if !slices.Contains(models, step.Model) {
					models = append(models, step.Model)
				}
			}
		}
	}
	return infer.NewPins(revisions)
}

// view is a state of the registry as one run sees it. Split traffic is drawn once for each model.
type view struct {
	state *registry.State
	drawn map[string]*spec.Version
}

func (w *view) resolve(name string, number int) (*spec.Version, error) {
	model, ok := w.state.Model(name)
	switch {
	case !ok:
		return nil, fmt.Errorf("there is no model %q", name)
	case number != 0:
		return model.Version(number)
	case w.drawn[name] == nil:
		w.drawn[name] = model.Draw(rand.IntN)
	}
	return w.drawn[name], nil
}

// pin returns the version that a call goes to, with the pins of its request.
func (w *view) pin(name string, number int) (*spec.Version, infer.Pins, error) {
	v, err := w.resolve(name, number)
	if err != nil || v.Sequence != nil { // A sequence outlasts the run, and stays on the revision that it began on.
		return v, "", err
	}
	pins, err := graph.Pins(v, w.resolve)
	return v, pins, err
}
