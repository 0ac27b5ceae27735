package rowflow

import (
	"maps"
	"slices"
)

func callFunction(c *call) (outputs []value) {
	function := c.scope.functions[c.Operator]
	s := &scope{values: map[string]value{}, functions: c.scope.functions, opset: function.Opset, depth: c.scope.depth + 1}
	s.arguments = maps.Clone(function.Defaults)
	maps.Copy(s.arguments, c.Attributes)
	for i, name := range function.Inputs {
		s.values[name] = value{absent: true}
		if c.has(i) {
			s.values[name] = c.raw(i)
		}
	}
	s.run(function.Nodes)
	for _, name := range function.Outputs {
		outputs = append(outputs, s.lookup(name))
	}
	return outputs
}

// subgraph runs the graph in an attribute.
func (c *call) subgraph(attribute string, inputs ...value) (outputs []value) {
	require(c.sets(attribute), "lacks its graph")
	graph, s := c.Attributes[attribute].Graph(), *c.scope
	s.values, s.parent, s.depth = map[string]value{}, c.scope, s.depth+1
	s.addWeights(graph)
	for i, name := range graph.Inputs()[:len(inputs)] {
		s.values[name] = inputs[i].completed()
	}
	s.run(graph.Nodes())
	for _, name := range graph.Outputs() {
		output := s.lookup(name)
		if output.mixed != nil {
			panic(inherited{output.mixed})
		}
		require(output.position == nil && output.filler == nil, "passes on "+output.notData())
		outputs = append(outputs, output)
	}
	return outputs
}

const decides = "lets the rows decide what runs for the whole batch"

func ifNode(c *call) []value {
	require(c.data(0).rowAxis() < 0, decides)
	switch condition, ok := c.data(0).scalar(); {
	case ok && condition.is(0):
		return c.subgraph("else_branch")
	case ok && condition.known():
		return c.subgraph("then_branch")
	}
	outputs := c.subgraph("then_branch")
	for i, other := range c.subgraph("else_branch") {
		shape := commonShape(outputs[i], other)
		outputs[i] = derived(shape, func(index []int) size { return either(outputs[i].at(index), other.at(index)) }, outputs[i], other)
	}
	return outputs
}

// commonShape is the shape of a tensor that may be a or b.
func commonShape(a, b value) []size {
	require(len(a.shape) == len(b.shape), unfollowed)
	shape := slices.Clone(a.shape)
	for i, dim := range b.shape {
		if !dim.equals(shape[i]) || !dim.before().equals(shape[i].before()) {
			apart(dim, shape[i])
			shape[i] = unknown()
		}
	}
	return shape
}

// iterate describes the state of a loop in every round. It runs the body again and again, and gives a symbol of its
// own to each dimension that changes, until no more do. step returns the next state, followed by the round's other outputs.
func iterate(state []value, step func(state []value) []value) (final, others []value) {
	varies := map[[2]int]bool{}
	for i, v := range state {
		state[i] = value{shape: slices.Clone(v.shape)}
	}
	for {
		next, settled := step(state), true
		for i, v := range state {
			require(!next[i].countsRows(), countsRows)
			for axis, dim := range commonShape(v, next[i]) {
				if place := [2]int{i, axis}; !dim.equals(v.shape[axis]) && !varies[place] {
					varies[place], settled = true, false
					v.shape[axis] = dim
				}
			}
		}
		if settled {
			return state, next[len(state):]
		}
	}
}

// stacked describes the output that collects v from every round, along axis.
func stacked(v value, axis int64, rounds size) value {
	require(!v.countsRows(), countsRows)
	// A size that the body worked out in one round may be another after the last.
	shape := slices.Clone(v.shape)
	for i, dim := range shape {
		if len(dim.symbols) > 0 {
			apart(dim)
			shape[i] = unknown()
		}
	}
	return value{shape: slices.Insert(shape, within(axis, len(shape)+1), rounds)}
}

// carried reads the inputs from first up to end as the state of a loop.
func (c *call) carried(first, end int) (state []value) {
	for i := first; i < end; i++ {
		state = append(state, c.data(i))
	}
	c.readsRows = false // The body's rules have the checks, and a loop may carry shared state beside rows.
	return state
}

func loop(c *call) []value {
	for i := range 2 {
		require(!c.has(i) || c.data(i).rowAxis() < 0, decides)
	}
	final, others := iterate(c.carried(2, len(c.inputs)), func(state []value) []value {
		outputs := c.subgraph("body", append([]value{{}, {}}, state...)...)
		require(outputs[0].rowAxis() < 0 && !outputs[0].countsRows(), decides)
		return outputs[1:]
	})
	for _, v := range others {
		final = append(final, stacked(v, 0, unknown()))
	}
	return final
}

func scan(c *call) []value {
	require(c.scope.opset > 8, unfollowed)
	axisOf := func(attribute string, i int) int64 {
		if axes := c.ints(attribute); axes != nil {
			return axes[i]
		}
		return 0
	}
	states := len(c.inputs) - int(c.int("num_scan_inputs", 0))
	var parts []value
	var rounds size
	for i, v := range c.carried(states, len(c.inputs)) {
		axis := v.axis(axisOf("scan_input_axes", i))
		rounds = v.shape[axis]
		apart(rounds)
		parts = append(parts, value{shape: v.with(axis)})
	}
	require(len(parts) > 0, unfollowed)
	final, others := iterate(c.carried(0, states), func(state []value) []value {
		return c.subgraph("body", slices.Concat(state, parts)...)
	})
	for i, v := range others {
		final = append(final, stacked(v, axisOf("scan_output_axes", i), rounds))
	}
	return final
}
