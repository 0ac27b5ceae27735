package graph

import "github.com/jetinfer/jetinfer/shared/core/spec"

// inherit gives the ensemble the order, stream and sequences of the versions that a step may reach.
func (c *compiler) inherit(node *Node, versions []*spec.Version) error {
	first := versions[0]
	for _, v := range versions {
		if node.Stream && !v.CanStream() {
			return atStep(node.Name, "stream").errorf("%v gives one answer, since it is no generator; remove stream", v)
		}
		if node.Streams(v) != node.Streams(first) || (v.Sequence == nil) != (first.Sequence == nil) {
			return atStep(node.Name, "model").errorf("%v %s, but version %d %s; give the step a version", first, traits(first), v.Number, traits(v))
		}
		c.Ordered = c.Ordered || v.Ordered
	}
	switch streams := node.Streams(first); {
	case node.Retries > 0 && node.Stream:
		return atStep(node.Name, "retries").errorf("the step streams, so a call cannot be repeated; remove retries")
	case node.Retries > 0 && first.RunsOnce():
		return atStep(node.Name, "retries").errorf("%v %s, so a call cannot be repeated; remove retries", first, traits(first))
	case node.Timeout > 0 && streams:
		return atStep(node.Name, "timeout").errorf("%v streams, so the step takes no timeout; the model's own bounds each response", first)
	case streams && c.Streaming:
		return atStep(node.Name, "model").errorf("%v streams, and so does step %q; only one step of an ensemble may", first, c.streamer)
	case streams:
		c.Streaming, c.streamer = true, node.Name
	}
	c.Sequence = c.Sequence || first.Sequence != nil
	return c.checkSequence(node, first)
}

func traits(v *spec.Version) string {
	switch {
	case v.Streaming && v.Sequence != nil:
		return "streams and has sequences"
	case v.Streaming:
		return "streams"
	case v.Sequence != nil:
		return "has sequences"
	}
	return "neither streams nor has sequences"
}

// Recheck compiles a stored ensemble against models that may have changed. Besides its
// outputs, it has promised its callers whether it streams and whether it has sequences.
func Recheck(v *spec.Version, lookup func(name string) (*spec.Model, bool)) error {
	g, err := Compile(v, lookup)
	if err != nil || (g.Streaming == v.Streaming && g.Sequence == (v.Sequence != nil)) {
		return err
	}
	changed := &spec.Version{Streaming: g.Streaming}
	if g.Sequence {
		changed.Sequence = &spec.Sequence{}
	}
	return &spec.FieldError{Path: []string{"steps"}, Message: "the ensemble " + traits(v) + ", but its steps would make it one that " +
		traits(changed) + "; give the changed model a new version, and pin the step to the old one"}
}
