package rowflow

import "slices"

func identity(c *call) []value { return one(c.raw(0)) }

func hasElement(c *call) []value {
	if c.has(0) {
		c.raw(0) // Requests are merged only if they have the same inputs.
	}
	return shaped()
}

func constantNode(c *call) []value {
	for _, attribute := range c.Attributes {
		if written, ok := attribute.Constant(); ok {
			return one(constant(written))
		}
	}
	panic(refusal(unfollowed))
}

func constantOfShape(c *call) []value {
	fill := value{elements: []size{number(0)}}
	if c.sets("value") {
		fill = constantNode(c)[0]
	}
	return one(derived(dimensions(c.sizes(0)), func([]int) size { return fill.elements[0] }, fill))
}

func dimensions(elements []size) (shape []size) {
	for _, element := range elements {
		shape = append(shape, element.dimension())
	}
	return shape
}

func shapeOf(c *call) []value {
	shape := measured(c)
	rank := int64(len(shape))
	start, end := clamp(c.int("start", 0), rank, 0, rank), clamp(c.int("end", rank), rank, 0, rank)
	return one(list(append([]size{}, shape[start:max(start, end)]...)))
}

func sizeOf(c *call) []value {
	return one(value{elements: []size{product(measured(c))}, whole: true})
}

func measured(c *call) []size {
	v := c.raw(0)
	require(v.filler == nil, "measures "+v.notData())
	return v.shape
}

// clamp counts a negative index from the end, and keeps it between two bounds.
func clamp(index, length, least, most int64) int64 {
	if index < 0 {
		index += length
	}
	return min(max(index, least), most)
}

// reshaped gives v a shape with as many elements. In memory a tensor is [ahead, rows, behind], and a reshape
// changes none of the three. The rows stay apart if the dimension that counts them in the new shape
// is [outer, rows, inner], with outer a whole part of ahead and inner a whole part of behind. Since the
// number of elements stays the same, it is enough to work out either side.
func reshaped(v value, shape []size) value {
	from, to := v.rowAxis(), slices.IndexFunc(shape, size.hasRows)
	require((from < 0) == (to < 0), mixes)
	if from >= 0 {
		source, target := v.shape[from], shape[to]
		outer, exact := product(v.shape[:from]).times(source.before()).over(product(shape[:to]))
		if _, fits := target.over(outer); !exact || !fits {
			outer = exactly(target, exactly(exactly(product(v.shape[from:]), source.before()), product(shape[to+1:])))
		}
		shape[to] = target.withOuter(outer)
	}
	v.shape = shape
	return v
}

func exactly(dividend, divisor size) size {
	quotient, exact := dividend.over(divisor)
	require(exact, mixes)
	return quotient
}

func reshape(c *call) []value {
	v, target := c.moved(0), c.sizes(1)
	shape, inferred := dimensions(target), slices.IndexFunc(target, func(s size) bool { return s.is(-1) })
	for i, dim := range target {
		switch {
		case c.int("allowzero", 0) != 0:
		case dim.is(0):
			shape[i] = v.shape[i]
		case i == v.rowAxis() && !dim.known() && !dim.hasRows():
			// A size that turned out to be 0 would copy the rows' dimension. One of v's own is 0 only if v is empty.
			exactly(product(v.shape), dim)
		}
	}
	if inferred >= 0 {
		shape[inferred] = number(1)
		if rest, exact := product(v.shape).over(product(shape)); exact {
			shape[inferred] = rest
		} else {
			shape[inferred] = unknown()
		}
	}
	return one(reshaped(v, shape))
}

func flatten(c *call) []value {
	v, axis := c.raw(0), int(c.int("axis", 1))
	if axis < 0 {
		axis += len(v.shape)
	}
	if v.filler != nil && axis == 1 && product(v.shape[1:len(v.shape)-1]).is(1) {
		v.shape = []size{v.shape[0], v.shape[len(v.shape)-1]}
		return one(v)
	}
	return one(reshaped(c.moved(0), []size{product(v.shape[:axis]), product(v.shape[axis:])}))
}

func squeeze(c *call) []value {
	v := c.moved(0)
	axes := c.axes(1, len(v.shape))
	var shape []size
	for axis, dim := range v.shape {
		require(len(axes) > 0 || dim.known(), "has no axes, so it may drop dimension 0 from a batch of one row")
		if !slices.Contains(axes, axis) && (len(axes) > 0 || !dim.is(1)) {
			shape = append(shape, dim)
		}
	}
	v.shape = shape
	return one(v)
}

func unsqueeze(c *call) []value {
	v := c.moved(0)
	axes := c.axes(1, len(v.shape)+len(c.setting("axes", 1)))
	slices.Sort(axes)
	v.shape = slices.Clone(v.shape)
	for _, axis := range axes {
		v.shape = slices.Insert(v.shape, axis, number(1))
	}
	return one(v)
}

func transpose(c *call) []value {
	v, order := c.tracked(0), c.ints("perm")
	if order == nil {
		for axis := range slices.Backward(v.shape) {
			order = append(order, int64(axis))
		}
	}
	var shape []size
	for _, axis := range order {
		shape = append(shape, v.shape[axis])
	}
	return one(derived(shape, func(index []int) size {
		source := make([]int, len(v.shape))
		for i, axis := range order {
			source[axis] = index[i]
		}
		return v.at(source)
	}, v))
}

func expand(c *call) []value {
	v := c.moved(0)
	expanded := derived(broadcastShapes(v.shape, dimensions(c.sizes(1))), v.at, v)
	expanded.below, expanded.position = v.below, v.position
	return one(expanded)
}

func tile(c *call) []value {
	v, repeats := c.data(0), dimensions(c.sizes(1))
	shape := make([]size, len(v.shape))
	for axis, dim := range v.shape {
		shape[axis] = dim.times(repeats[axis])
		if dim.hasRows() {
			shape[axis] = shape[axis].withOuter(repeats[axis].times(dim.before()))
		}
	}
	return shaped(shape)
}
