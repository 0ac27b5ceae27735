package rowflow

import "slices"

// alongside checks the optional inputs that have an entry for each member of the batch in their dimension axis.
func alongside(c *call, batch size, axis int, inputs ...int) {
	for _, i := range inputs {
		if c.has(i) {
			v := c.data(i)
			require(agreed(batch, v.shape[axis]).hasRows() || v.rowAxis() < 0, mixes)
		}
	}
}

// broadcastAlongside is alongside for dimension 0 of inputs that may have one entry for all.
func broadcastAlongside(c *call, batch size, inputs ...int) {
	for _, i := range inputs {
		if c.has(i) && !c.batched(i).shape[0].is(1) {
			alongside(c, batch, 0, i)
		}
	}
}

func recurrent(c *call) []value {
	require(c.int("layout", 0) == 0, unfollowed)
	v := c.data(0)
	steps, batch := v.shape[0], v.shape[1]
	apart(steps, v.shape[2])
	alongside(c, batch, 0, 4)
	alongside(c, batch, 1, 5, 6)
	state := value{shape: []size{c.shared(1).shape[0], batch, c.shared(2).shape[2]}}
	return append(shaped([]size{steps}, state.shape), state, state)
}

// attention covers the standard operator without a cache.
func attention(c *call) []value {
	query, values := c.batched(0), c.batched(2)
	alongside(c, query.shape[0], 0, 1, 2)
	if c.has(3) {
		broadcastShapes([]size{query.shape[0], unknown(), unknown(), unknown()}, c.data(3).shape)
	}
	require(!c.has(4) && !c.has(6), unfollowed)
	last := len(query.shape) - 1
	if last == 3 {
		return shaped(query.with(last, values.shape[last]))
	}
	return shaped(query.with(last, unknown()))
}

func rotaryEmbedding(c *call) []value {
	v := c.batched(0)
	if c.has(3) {
		broadcastAlongside(c, v.shape[0], 3)
	} else {
		broadcastAlongside(c, v.shape[0], 1, 2)
	}
	return shaped(v.shape)
}

// packedAttention covers ONNX Runtime's Attention, which has the weights of its projections, without a cache.
func packedAttention(c *call) []value {
	v := c.batched(0)
	require(!c.has(4), unfollowed)
	attentionMask(c, v.shape[0], 3)
	broadcastAlongside(c, v.shape[0], 5)
	width, exact := c.shared(1).shape[1].over(number(3))
	if !exact || c.sets("qkv_hidden_sizes") {
		width = unknown()
	}
	return shaped(v.with(2, width))
}

func multiHeadAttention(c *call) []value {
	query, values := c.batched(0), c.batched(2)
	require(!c.has(6) && len(query.shape) == 3 && len(values.shape) == 3, unfollowed)
	alongside(c, query.shape[0], 0, 1, 2)
	attentionMask(c, query.shape[0], 4)
	broadcastAlongside(c, query.shape[0], 5)
	return shaped(query.with(2, values.shape[2]))
}

// attentionMask refuses the masks that list several numbers for each row in one vector.
func attentionMask(c *call, batch size, i int) {
	alongside(c, batch, 0, i)
	require(!c.has(i) || c.data(i).shape[0].equals(batch), mixes)
}

func skipLayerNormalization(c *call) []value {
	sum := value{shape: broadcastShapes(c.data(0).shape, c.data(1).shape)}
	apart(sum.shape[len(sum.shape)-1])
	statistic := value{shape: sum.with(len(sum.shape)-1, number(1))}
	return []value{sum, statistic, statistic, sum}
}

func embedLayerNormalization(c *call) []value {
	ids := c.batched(0)
	alongside(c, ids.shape[0], 0, 1, 7)
	broadcastAlongside(c, ids.shape[0], 8)
	embedded := value{shape: slices.Concat(ids.shape, c.shared(2).shape[1:])}
	return []value{embedded, {shape: ids.shape[:1]}, embedded}
}
