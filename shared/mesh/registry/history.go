package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// maxHistory bounds the states that a catalog remembers for requests and sequences that began on them.
const maxHistory = 64

// State is the models that were active together, between one push and the next. It is never changed.
type State struct {
	models    map[string]*spec.Model
	revisions map[string]*spec.Version
	digest    sync.Once
	id        string
	trials    sync.Map // model name to what Trial gives
}

// ID is the same in every process that has seen this state.
func (s *State) ID() string {
	s.digest.Do(func() {
		hash := sha256.New()
		fmt.Fprint(hash, slices.Sorted(maps.Keys(s.revisions)))
		for _, name := range slices.Sorted(maps.Keys(s.models)) {
			fmt.Fprint(hash, s.models[name].Traffic)
		}
		s.id = hex.EncodeToString(hash.Sum(nil)[:8])
	})
	return s.id
}

// Model returns a model by its name.
func (s *State) Model(name string) (*spec.Model, bool) {
	model, ok := s.models[name]
	return model, ok
}

// Has reports whether a revision is one of the state's.
func (s *State) Has(revision string) bool { return s.revisions[revision] != nil }

// extend returns the history with the records' state in front, unless that is there already.
func extend(history []*State, records map[string]Record) []*State {
	state := &State{models: map[string]*spec.Model{}, revisions: map[string]*spec.Version{}}
	for name, record := range records {
		if record.Active == nil {
			continue
		}
		state.models[name] = record.Active
		for _, v := range record.Active.Versions {
			state.revisions[v.Revision] = v
		}
	}
	if len(history) > 0 && maps.EqualFunc(state.models, history[0].models, (*spec.Model).Equal) {
		return history
	}
	return append([]*State{state}, history[:min(len(history), maxHistory-1)]...)
}

// State returns what is active now.
func (c *Catalog) State() *State { return c.History()[0] }

// History lists the states that this process has seen, the latest first. It must not be changed.
func (c *Catalog) History() []*State { return c.current.Load().history }

// Revision returns a version that is active or was, and nil if this process has not seen it.
func (c *Catalog) Revision(revision string) *spec.Version {
	for _, state := range c.History() {
		if v := state.revisions[revision]; v != nil {
			return v
		}
	}
	return nil
}
