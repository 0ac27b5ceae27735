package rowflow

import (
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// value describes a tensor. It is never changed once a rule has returned it.
type value struct {
	// mixed is why the tensor may depend on the whole batch. No other field then counts.
	mixed error
	// absent marks an input that was left out.
	absent bool
	shape  []size
	// elements is in row-major order. It is nil unless the tensor is shared and has a small, known shape.
	elements []size
	// whole means that the elements have an integer type, and so that a division rounds.
	whole bool
	// below, if set, says that every element is at least 0 and less than this.
	below *size
	// position is set if the elements hold their row's position in the batch.
	position *position
	// filler is set on tokens that were filled up with this text to the length of the batch's longest row.
	filler *string
}

func one(v value) []value { return []value{v} }

func shaped(shape ...[]size) []value { return one(value{shape: slices.Concat(shape...)}) }

func constant(c onnxfile.Constant) value {
	v := value{whole: c.Datatype.IsInteger() || c.Datatype == tensor.Bool}
	for _, dim := range c.Dims {
		v.shape = append(v.shape, declared(dim))
	}
	for _, n := range c.Ints {
		v.elements = append(v.elements, number(n))
	}
	for _, f := range c.Floats {
		element := opaque()
		if f := float64(f); f == math.Trunc(f) && math.Abs(f) < math.MaxInt32 {
			element = number(int64(f))
		}
		v.elements = append(v.elements, element)
	}
	return v.completed()
}

// list describes a vector of integers.
func list(elements []size) value {
	return value{shape: []size{number(int64(len(elements)))}, elements: elements, whole: true}
}

// completed gives a small tensor a symbol for each element, if its rule has not worked them out.
func (v value) completed() value {
	count, small := countElements(v.shape)
	if small && v.elements != nil && len(v.elements) == count {
		return v
	}
	if slices.ContainsFunc(v.elements, size.hasRows) {
		panic(refusal(countsRows))
	}
	v.elements = build(v.shape, func([]int) size { return opaque() })
	return v
}

func countElements(shape []size) (count int, small bool) {
	count = 1
	for _, dim := range shape {
		if !dim.known() || dim.factor < 0 || dim.factor > onnxfile.MaxConstant {
			return 0, false
		}
		count *= int(dim.factor)
		if count > onnxfile.MaxConstant {
			return 0, false
		}
	}
	return count, true
}

// build makes the elements of a small shape from their indexes, which element may change. It is nil for any other shape.
func build(shape []size, element func(index []int) size) []size {
	count, small := countElements(shape)
	if !small {
		return nil
	}
	elements, index := make([]size, count), make([]int, len(shape))
	for i := range elements {
		rest := i
		for axis, dim := range slices.Backward(shape) {
			index[axis], rest = rest%int(dim.factor), rest/int(dim.factor)
		}
		elements[i] = element(index)
	}
	return elements
}

// derived is a tensor whose elements are picked or computed from those of sources.
func derived(shape []size, element func(index []int) size, sources ...value) value {
	v := value{shape: shape, whole: sources[len(sources)-1].whole}
	if !slices.ContainsFunc(sources, func(source value) bool { return source.elements == nil }) {
		v.elements = build(shape, element)
	}
	require(v.elements != nil || !slices.ContainsFunc(sources, value.countsRows), countsRows)
	return v
}

// at returns an element, broadcasting v to the index.
func (v value) at(index []int) size {
	offset := 0
	for axis, i := range index[len(index)-len(v.shape):] {
		if dim := int(v.shape[axis].factor); dim > 1 {
			offset = offset*dim + i
		}
	}
	return v.elements[offset]
}

// scalar returns the only element, if there is just one.
func (v value) scalar() (size, bool) {
	if len(v.elements) != 1 {
		return size{}, false
	}
	return v.elements[0], true
}

// rowAxis is the dimension that holds the rows, or -1.
func (v value) rowAxis() int { return slices.IndexFunc(v.shape, size.hasRows) }

func (v value) countsRows() bool { return slices.ContainsFunc(v.elements, size.hasRows) }

// axis turns an axis that may count from the end into an index.
func (v value) axis(axis int64) int { return within(axis, len(v.shape)) }

func within(index int64, length int) int {
	if index < 0 {
		index += int64(length)
	}
	require(index >= 0 && index < int64(length), "has an axis or an index out of range")
	return int(index)
}

// notData says what v is, if only certain operators may read it.
func (v value) notData() string {
	switch {
	case v.countsRows():
		return "the number of rows"
	case v.position != nil:
		return "each row's position in the batch"
	case v.filler != nil:
		return "tokens that are filled up to the batch's longest row"
	}
	return ""
}

// with returns v's shape with one dimension replaced by any number of others.
func (v value) with(axis int, dims ...size) []size {
	return slices.Concat(v.shape[:axis], dims, v.shape[axis+1:])
}

// apart refuses dimensions that an operator computes across, if one of them holds the rows.
func apart(dims ...size) { require(!slices.ContainsFunc(dims, size.hasRows), mixes) }
