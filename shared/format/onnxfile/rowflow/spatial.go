package rowflow

import "slices"

// perSample is for an operator that keeps the shape and works on each member of a batch.
func perSample(c *call) []value { return shaped(samples(c, 0).shape) }

// samples reads a batch. The operators that take one would read a vector as a single sample.
func samples(c *call, i int) value {
	v := c.batched(i)
	require(len(v.shape) > 1, mixes)
	return v
}

// conv is the rule for a convolution whose weights are the given input.
func conv(weights int) rule {
	return func(c *call) []value {
		v, kernel := c.batched(0), c.shared(weights).shape
		return shaped(v.shape[:1], kernel[:1], windows(c, v.shape[2:], kernel[2:]))
	}
}

// pool leaves out MaxPool's second output, whose indexes count from the start of the batch.
func pool(c *call) []value {
	v := c.batched(0)
	return shaped(v.shape[:2], windows(c, v.shape[2:], c.setting("kernel_shape", len(c.inputs))))
}

// windows is the number of places that a kernel takes along each spatial dimension.
func windows(c *call, dims, kernel []size) (counts []size) {
	setting := func(name string, i int, otherwise int64) int64 {
		if values := c.ints(name); values != nil {
			return values[i]
		}
		return otherwise
	}
	for i, dim := range dims {
		if !dim.known() || !kernel[i].known() {
			counts = append(counts, unknown())
			continue
		}
		stride, ahead := setting("strides", i, 1), setting("pads", i, 0)
		room := dim.factor + ahead + setting("pads", len(dims)+i, 0) - (kernel[i].factor-1)*setting("dilations", i, 1) - 1
		count := room/stride + 1
		if mode := c.text("auto_pad", ""); mode == "SAME_UPPER" || mode == "SAME_LOWER" {
			count = (dim.factor + stride - 1) / stride
		} else if c.int("ceil_mode", 0) != 0 && room%stride != 0 && count*stride < dim.factor+ahead {
			count++
		}
		counts = append(counts, declared(count))
	}
	return counts
}

func globalPool(c *call) []value {
	if c.int("channels_last", 0) != 0 {
		return resampled(c)
	}
	v := c.batched(0)
	return shaped(v.shape[:2], slices.Repeat([]size{number(1)}, len(v.shape)-2))
}

// resampled is for an operator that works on each member of a batch, and gives it other sizes.
func resampled(c *call) []value {
	shape := slices.Clone(samples(c, 0).shape)
	for i := 1; i < len(shape); i++ {
		shape[i] = unknown()
	}
	return shaped(shape)
}

func resize(c *call) []value {
	v := c.batched(0)
	require(c.text("keep_aspect_ratio_policy", "stretch") == "stretch", unfollowed)
	// Interpolation reads the next row with a weight of 0, which lets a NaN through, unless the tensor is a batch of images.
	require(len(v.shape) >= 4 || c.text("mode", "nearest") == "nearest", mixes)
	switch c.text("coordinate_transformation_mode", "") {
	case "tf_crop_and_resize":
		panic(refusal(unfollowed))
	case "tf_half_pixel_for_nn":
		require(c.text("nearest_mode", "") == "floor" && c.text("mode", "nearest") == "nearest", mixes)
	}
	var scales, sizes []size
	switch {
	case c.has(3):
		sizes = dimensions(c.sizes(3))
	case c.has(2):
		scales = c.sizes(2)
	case c.has(1):
		scales = c.sizes(1)
	default:
		written, _ := c.Attributes["scales"].Constant()
		scales = constant(written).elements
	}
	shape := slices.Clone(v.shape)
	for i, axis := range c.axesOrAll(len(c.inputs), len(shape)) {
		var dim size
		if sizes != nil {
			dim = sizes[i]
		} else {
			dim = shape[axis].times(scales[i]).dimension()
		}
		if !dim.equals(shape[axis]) {
			apart(dim, shape[axis])
			shape[axis] = dim
		}
	}
	return shaped(shape)
}
