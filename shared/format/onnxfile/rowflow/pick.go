package rowflow

import (
	"math"
	"slices"
)

func concat(c *call) []value {
	first := c.raw(0)
	axis := first.axis(c.int("axis", 1))
	pairs := first.position.bare() && first.position.stride.is(1) && axis == len(first.shape)-1 && first.shape[axis].is(1)
	parts, shape := []value{first}, slices.Clone(first.shape)
	if !pairs {
		c.tracked(0)
	}
	apart(shape[axis])
	for i := 1; i < len(c.inputs); i++ {
		part := c.tracked(i)
		require(len(part.shape) == len(shape), unfollowed)
		apart(part.shape[axis])
		for j, dim := range part.shape {
			if j == axis {
				shape[j] = shape[j].plus(dim)
			} else {
				shape[j] = agreed(shape[j], dim)
			}
		}
		parts = append(parts, part)
	}
	joined := derived(shape, func(index []int) size {
		rest := parts
		for ; index[axis] >= int(rest[0].shape[axis].factor); rest = rest[1:] {
			index[axis] -= int(rest[0].shape[axis].factor)
		}
		return rest[0].at(index)
	}, parts...)
	if pairs {
		joined.position = &position{stride: number(1), leads: true}
	}
	return one(joined)
}

func split(c *call) (parts []value) {
	v := c.tracked(0)
	axis, lengths := v.axis(c.int("axis", 0)), dimensions(c.setting("split", 1))
	apart(v.shape[axis])
	apart(lengths...)
	even, isEven := v.shape[axis].over(number(int64(len(c.Outputs))))
	start := number(0)
	for i := range c.Outputs {
		length := unknown()
		if lengths != nil {
			length = lengths[i]
		} else if isEven {
			length = even
		}
		parts = append(parts, derived(v.with(axis, length), func(index []int) size {
			require(start.known(), unfollowed)
			index[axis] += int(start.factor)
			return v.at(index)
		}, v))
		start = start.plus(length)
	}
	return parts
}

func slice(c *call) []value {
	v := c.tracked(0)
	starts, ends, axes, steps := c.setting("starts", 1), c.setting("ends", 2), c.axesOrAll(3, len(v.shape)), c.setting("steps", 4)
	for i, start := range starts {
		step := number(1)
		if steps != nil {
			step = steps[i]
		}
		v = sliceAxis(v, axes[i], start, ends[i], step)
	}
	return one(v)
}

func sliceAxis(v value, axis int, start, end, step size) value {
	dim := v.shape[axis]
	if start.is(0) && step.is(1) && (end.equals(dim) || end.known() && end.factor >= math.MaxInt32) {
		return v
	}
	apart(dim)
	require(!start.hasRows() && !end.hasRows() && !step.hasRows(), countsRows)
	if !dim.known() || !start.known() || !end.known() || !step.known() || dim.is(0) {
		sliced := derived(v.with(axis, unknown()), nil, v)
		sliced.below = v.below
		return sliced
	}
	n := dim.factor
	first, last := clamp(start.factor, n, 0, n), clamp(end.factor, n, 0, n)
	if step.factor < 0 {
		// ONNX Runtime reads the largest integer as "to the end" in both directions, unlike the specification.
		require(end.factor < math.MaxInt32, unfollowed)
		first, last = clamp(start.factor, n, 0, n-1), clamp(end.factor, n, -1, n-1)
	}
	count := max(int64(math.Ceil(float64(last-first)/float64(step.factor))), 0)
	return derived(v.with(axis, number(count)), func(index []int) size {
		index[axis] = int(first) + index[axis]*int(step.factor)
		return v.at(index)
	}, v)
}

func pad(c *call) []value {
	v, pads := c.data(0), c.setting("pads", 1)
	axes, shape := c.axesOrAll(3, len(v.shape)), slices.Clone(v.shape)
	for i, axis := range axes {
		if ahead, behind := pads[i], pads[len(axes)+i]; !ahead.is(0) || !behind.is(0) {
			apart(shape[axis], ahead, behind)
			shape[axis] = shape[axis].plus(ahead).plus(behind).dimension()
		}
	}
	return shaped(shape)
}

func gather(c *call) []value {
	v := c.tracked(0)
	axis := v.axis(c.int("axis", 0))
	if own := c.raw(1).position; own != nil && own.staysInRow(v.shape[axis]) {
		return shaped(v.with(axis, c.moved(1).shape...))
	}
	return one(gatherAxis(v, axis, c.data(1)))
}

func gatherAxis(v value, axis int, indexes value) value {
	apart(v.shape[axis])
	return derived(v.with(axis, indexes.shape...), func(index []int) size {
		end := axis + len(indexes.shape)
		picked := indexes.at(index[axis:end])
		if !picked.known() {
			require(!v.countsRows(), countsRows)
			return opaque()
		}
		return v.at(slices.Concat(index[:axis], []int{within(picked.factor, int(v.shape[axis].factor))}, index[end:]))
	}, indexes, v)
}

// aligned checks that indexes pair with v element by element, along every dimension but one.
func aligned(c *call, v, indexes value) {
	axis := v.axis(c.int("axis", 0))
	apart(v.shape[axis])
	for i, dim := range indexes.shape {
		if i != axis && (dim.hasRows() || v.shape[i].hasRows()) {
			// The indexes may be shorter than v, so a run that succeeds does not show that they are equal.
			require(dim.equals(v.shape[i]) && dim.before().equals(v.shape[i].before()), mixes)
		}
	}
}

func gatherElements(c *call) []value {
	aligned(c, c.data(0), c.data(1))
	return shaped(c.data(1).shape)
}

func scatterElements(c *call) []value {
	v, indexes, updates := c.data(0), c.data(1), c.data(2)
	aligned(c, v, indexes)
	aligned(c, v, updates)
	return shaped(v.shape)
}

// scatterND is known only for shared tensors, such as a mask that is filled in part by part.
func scatterND(c *call) []value { return shaped(c.shared(0).shape) }

func gatherND(c *call) []value {
	v, indexes, batch := c.data(0), c.raw(1), int(c.int("batch_dims", 0))
	last := len(indexes.shape) - 1
	require(indexes.shape[last].known(), unfollowed)
	end := batch + int(indexes.shape[last].factor)
	if own := indexes.position; own != nil && own.leads && batch == 0 && v.shape[0].equals(rowCount()) {
		return shaped(indexes.shape[:last], v.shape[end:])
	}
	c.data(1)
	apart(v.shape[batch:end]...)
	for i := range batch {
		require(!agreed(v.shape[i], indexes.shape[i]).hasRows() || v.shape[i].equals(indexes.shape[i]), mixes)
	}
	return shaped(indexes.shape[:last], v.shape[end:])
}

func oneHot(c *call) []value {
	v, depth := c.data(0), c.shared(1)
	axis := within(c.int("axis", -1), len(v.shape)+1)
	return shaped(v.shape[:axis], dimensions(depth.elements), v.shape[axis:])
}
