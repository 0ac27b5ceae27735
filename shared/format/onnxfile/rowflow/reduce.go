package rowflow

import "slices"

// reduced is v's shape after a computation across axes.
func reduced(c *call, v value, axes ...int) (shape []size) {
	for axis, dim := range v.shape {
		if !slices.Contains(axes, axis) {
			shape = append(shape, dim)
		} else if c.int("keepdims", 1) != 0 {
			shape = append(shape, number(1))
		}
	}
	return shape
}

func reduce(c *call) []value {
	v := c.raw(0)
	if len(c.axes(1, len(v.shape))) == 0 && c.int("noop_with_empty_axes", 0) != 0 {
		return unary(c)
	}
	shape := reduced(c, v, c.axesOrAll(1, len(v.shape))...)
	if c.Operator.Name == "ReduceProd" && v.elements != nil && product(shape).is(1) {
		return one(value{shape: shape, elements: []size{product(v.elements)}, whole: v.whole})
	}
	c.data(0)
	return shaped(shape)
}

func argExtreme(c *call) []value {
	v := c.data(0)
	axis := v.axis(c.int("axis", 0))
	return one(value{shape: reduced(c, v, axis), below: &v.shape[axis], whole: true})
}

func topK(c *call) []value {
	v, k := c.data(0), number(c.int("k", 0))
	if c.has(1) {
		k = c.sizes(1)[0].dimension()
	}
	axis := v.axis(c.int("axis", -1))
	apart(v.shape[axis], k)
	return slices.Repeat(shaped(v.with(axis, k)), 2)
}

func alongAxis(c *call) []value {
	v := c.data(0)
	apart(v.shape[v.axis(c.int("axis", -1))])
	return shaped(v.shape)
}

// fromAxis is for an operator that computes across an axis and all that follow it.
func fromAxis(c *call, otherwise int64) []value {
	v := c.data(0)
	apart(v.shape[v.axis(c.int("axis", otherwise)):]...)
	return shaped(v.shape)
}

func softmax(c *call) []value {
	if c.scope.opset < 13 {
		return fromAxis(c, 1)
	}
	return alongAxis(c)
}

func quantizedSoftmax(c *call) []value { return fromAxis(c, -1) }

func cumSum(c *call) []value {
	v := c.data(0)
	apart(v.shape[c.axes(1, len(v.shape))[0]])
	return shaped(v.shape)
}

func trilu(c *call) []value {
	v := c.data(0)
	apart(v.shape[len(v.shape)-2:]...)
	return shaped(v.shape)
}

func layerNormalization(c *call) []value {
	for i := 1; i < len(c.inputs); i++ {
		if c.has(i) {
			broadcastShapes(c.data(0).shape, c.shared(i).shape)
		}
	}
	return fromAxis(c, -1)
}

func batchNormalization(c *call) []value {
	require(len(c.Outputs) == 1 && c.int("training_mode", 0) == 0, "is in training mode, where it takes its statistics from the batch")
	return shaped(c.batched(0).shape)
}
