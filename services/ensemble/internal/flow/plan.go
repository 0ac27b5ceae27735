package flow

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// maxPlans bounds the cache of one ensemble version's plans. There is one for each push and each draw of its steps' traffic.
const maxPlans = 256

// plan is what one request runs on: a revision of the ensemble and of each step, all from one push. It is never changed.
type plan struct {
	// pins has the ensemble and every model below it.
	pins    infer.Pins
	version *spec.Version
	graph   *graph.Graph
	// steps has an entry for each node of the graph, which for a combine is empty.
	steps []step
}

// step is a node's part of a plan.
type step struct {
	node    *graph.Node
	version *spec.Version
	pins    infer.Pins
	// bare holds only the pins, and spares most requests a map of their own.
	bare map[string]string
}

// streams reports whether the step calls a model and takes its responses one by one.
func (s *step) streams() bool { return s.version != nil && s.node.Streams(s.version) }

// runsOnce reports whether a call of the step cannot be taken back.
func (s *step) runsOnce() bool { return s.version.RunsOnce() || s.streams() }

// headers adds the step's pins to those of the ensemble's request.
func (s *step) headers(inherited map[string]string) map[string]string {
	if len(inherited) == 0 {
		return s.bare
	}
	headers := maps.Clone(inherited)
	headers[infer.HeaderPins] = string(s.pins)
	return headers
}

// planner makes the plans of one version of an ensemble, for any of its revisions that has the loaded one's signature.
type planner struct {
	catalog *registry.Catalog
	loaded  *spec.Version

	mu    sync.Mutex // guards the rest
	plans map[infer.Pins]*plan
	// only is the one plan of state, if no step's traffic is split.
	state *registry.State
	only  *plan
}

func newPlanner(catalog *registry.Catalog, loaded *spec.Version) *planner {
	return &planner{catalog: catalog, loaded: loaded, plans: map[infer.Pins]*plan{}}
}

// own reports whether v is a revision that the planner can run.
func (p *planner) own(v *spec.Version) bool {
	return v.Model == p.loaded.Model && v.Number == p.loaded.Number && v.Ensemble != nil && v.SameSignature(p.loaded)
}

// latestState finds the latest push that has the version. That is an earlier one while a dropped version's queue is emptied.
func (p *planner) latestState() (*registry.State, *spec.Version) {
	for _, state := range p.catalog.History() {
		if model, ok := state.Model(p.loaded.Model); ok {
			if v, err := model.Version(p.loaded.Number); err == nil && p.own(v) {
				return state, v
			}
		}
	}
	return nil, nil
}

// latest plans a request on the latest push. Split traffic is drawn once for each model. An equal
// seed gives an equal draw, so that a task which starts over finds its steps; no seed gives a random one.
func (p *planner) latest(seed string) (*plan, error) {
	p.mu.Lock()
	state, only := p.state, p.only
	p.mu.Unlock()
	if only != nil && state == p.catalog.State() {
		return only, nil
	}
	state, v := p.latestState()
	if state == nil {
		return nil, infer.Errorf(infer.Unavailable, "%v is no longer in the mesh", p.loaded)
	}
	drawn, split := map[string]*spec.Version{}, false
	pins, err := graph.Pins(v, func(name string, number int) (*spec.Version, error) {
		model, ok := state.Model(name)
		switch {
		case !ok:
			return nil, fmt.Errorf("there is no model %q", name)
		case number != 0:
			return model.Version(number)
		case drawn[name] == nil:
			drawn[name] = model.Draw(dice(seed, name))
			split = split || len(model.Traffic) > 1
		}
		return drawn[name], nil
	})
	if err != nil {
		return nil, infer.Errorf(infer.Unavailable, "%v", err)
	}
	made, err := p.pinned(pins)
	if err == nil && !split {
		p.mu.Lock()
		p.state, p.only = state, made
		p.mu.Unlock()
	}
	return made, err
}

func dice(seed, model string) func(int) int {
	if seed == "" {
		return rand.IntN
	}
	return rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed + " " + model)))).IntN
}

// pinned gives the plan that pins stand for. It is Superseded if this process has not seen those revisions.
func (p *planner) pinned(pins infer.Pins) (*plan, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cached := p.plans[pins]; cached != nil {
		return cached, nil
	}
	made, err := p.build(pins)
	if err != nil {
		return nil, err
	}
	if len(p.plans) == maxPlans {
		clear(p.plans)
	}
	p.plans[pins] = made
	return made, nil
}

func (p *planner) build(pins infer.Pins) (*plan, error) {
	unknown := infer.Errorf(infer.Superseded, "this step was meant for other revisions of %v or its steps; its ensemble runs it again", p.loaded)
	var versions []*spec.Version
	for revision := range pins.Revisions() {
		v := p.catalog.Revision(revision)
		if v == nil {
			return nil, unknown
		}
		versions = append(versions, v)
	}
	resolve := func(model string, number int) (*spec.Version, error) {
		for _, v := range versions {
			if v.Model == model && (number == 0 || number == v.Number) {
				return v, nil
			}
		}
		return nil, unknown
	}
	own := slices.IndexFunc(versions, p.own)
	if own < 0 {
		return nil, unknown
	}
	linked, err := graph.Link(versions[own])
	if err != nil {
		return nil, err
	}
	made := &plan{pins: pins, version: versions[own], graph: linked, steps: make([]step, len(linked.Nodes))}
	for i := range linked.Nodes {
		s := &made.steps[i]
		s.node = &linked.Nodes[i]
		if s.node.Model == "" {
			continue
		}
		s.version, err = resolve(s.node.Model, s.node.Version)
		if err != nil {
			return nil, err
		}
		s.pins = pins // The owner of a sequence keeps them all, for its later requests.
		if s.version.Sequence == nil {
			s.pins, err = graph.Pins(s.version, resolve)
		}
		if err != nil {
			return nil, err
		}
		s.bare = map[string]string{infer.HeaderPins: string(s.pins)}
	}
	return made, nil
}
