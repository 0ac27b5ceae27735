package graph

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// StateHolders names the models that hold the state of a version's sequences: itself, or an ensemble's steps at any depth.
func StateHolders(v *spec.Version, lookup func(name string) (*spec.Model, bool)) (models []string) {
	for found, i := []*spec.Version{v}, 0; i < len(found); i++ {
		switch v := found[i]; {
		case v.KeepsState():
			models = append(models, v.Model)
		case v.Sequence != nil:
			for _, step := range v.Ensemble.Steps {
				if versions, err := Targets(step, lookup); err == nil && !slices.Contains(found, versions[0]) {
					found = append(found, versions[0])
				}
			}
		}
	}
	return models
}

// checkSequence refuses to call a model with sequences more than once for a request. Each
// call would carry the request's sequence_start, and empty the state that the last had left.
func (c *compiler) checkSequence(node *Node, v *spec.Version) error {
	if v.Sequence == nil {
		return nil
	}
	if c.followsStream(node) {
		return atStep(node.Name, "model").errorf("%v has sequences, so it cannot run once for each response of step %q", v, c.streamer)
	}
	for _, model := range StateHolders(v, c.lookup) {
		if slices.Contains(c.stateHolders, model) {
			return atStep(node.Name, "model").errorf("another step already reaches model %q, and both would share the state of its sequences; "+
				"push a copy of it under another name", model)
		}
		c.stateHolders = append(c.stateHolders, model)
	}
	return nil
}

func (c *compiler) followsStream(node *Node) bool {
	follows := make([]bool, len(c.Nodes))
	anyFollows := func(needs []int) bool {
		return slices.ContainsFunc(needs, func(need int) bool { return follows[need] })
	}
	for i := range c.Nodes {
		follows[i] = c.Nodes[i].Name == c.streamer || anyFollows(c.Nodes[i].Needs)
	}
	return anyFollows(node.Needs)
}
