package spec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxRows bounds what is worked on row by row, since a row of one byte costs far more than that to keep track of.
	maxRows = 1 << 24
	// No data vouches for the sizes of a tensor without elements, and a model may allocate by them.
	maxEmptyRows   = 1 << 16
	maxEmptyExtent = 1 << 24
)

// CheckRows refuses tensors with too many rows to be worked on one by one.
func CheckRows(tensors ...tensor.Tensor) error {
	for _, t := range tensors {
		if t.Rows() > maxRows {
			return infer.Errorf(infer.TooLarge, "%q has %d rows; the limit is %d", t.Name, t.Rows(), maxRows)
		}
	}
	return checkEmptyRows(tensors)
}

// checkEmptyRows lets each byte of the other tensors vouch for a row.
func checkEmptyRows(tensors []tensor.Tensor) error {
	for _, t := range tensors {
		if t.Rows() > maxEmptyRows && len(t.Data) == 0 && t.Rows() > tensor.DataSize(tensors) {
			return infer.Errorf(infer.TooLarge, "%q has %d rows that hold no data; the limit is %d", t.Name, t.Rows(), maxEmptyRows)
		}
	}
	return nil
}

// checkLimits refuses inputs that suit the signature, and would still harm a runtime.
func (v *Version) checkLimits(inputs []tensor.Tensor) error {
	for _, t := range inputs {
		if len(t.Data) == 0 && v.freeExtent(t) > maxEmptyExtent {
			return infer.Errorf(infer.InvalidInput, "input %q: shape %v holds no elements, so its other dimensions may multiply to at most %d",
				t.Name, t.Shape, maxEmptyExtent)
		}
		if t.Datatype != tensor.Bool {
			continue
		}
		// Runtimes written in C++ assume that a bool is 0 or 1.
		if i := slices.IndexFunc(t.Data, func(b byte) bool { return b > 1 }); i >= 0 {
			return infer.Errorf(infer.InvalidInput, "input %q: BOOL element %d is the byte %d; it must be 0 or 1", t.Name, i, t.Data[i])
		}
	}
	if v.Runtime == RuntimePreprocess || v.Typed != nil || v.Batch != nil && !v.Batch.Probe {
		return CheckRows(inputs...)
	}
	return checkEmptyRows(inputs)
}

// freeExtent multiplies the dimensions of an input that are neither 0 nor fixed by the signature.
func (v *Version) freeExtent(t tensor.Tensor) int {
	info, _ := tensor.FindInfo(v.Inputs, t.Name)
	extent := 1
	for i, dim := range t.Shape {
		if dim > 0 && (i >= len(info.Shape) || info.Shape[i] != dim) {
			extent *= dim
		}
	}
	return extent
}
