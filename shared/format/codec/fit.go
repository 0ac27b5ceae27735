package codec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// fitShape returns a copy of the shape that a caller wrote, with the dimensions
// that the predict route lets them leave out. A shape that cannot be made to fit is
// kept, so that the signature check names what was sent.
func fitShape(info *tensor.Info, given tensor.Shape) tensor.Shape {
	want := info.Shape
	shape := make(tensor.Shape, 0, max(len(want), len(given)))
	if info.AnyRank || len(given) >= len(want) {
		return append(shape, given...)
	}
	if all := appendImplied(shape, given, want); want.Fits(all) {
		return all
	}
	if row := appendImplied(append(shape, 1), given, want[1:]); want.Fits(row) {
		return row
	}
	if len(given) == 1 && len(want) == 2 && want[1] == 1 {
		return append(shape, given[0], 1)
	}
	return append(shape, given...)
}

// fitRows is fitShape for a shape whose dimension 0 counts records or repeated fields.
func fitRows(info *tensor.Info, given tensor.Shape) tensor.Shape {
	if !info.AnyRank && len(given) < len(info.Shape) {
		if shape := appendImplied(tensor.Shape{given[0]}, given[1:], info.Shape[1:]); info.Shape.Fits(shape) {
			return shape
		}
	}
	return slices.Clone(given)
}

// appendImplied adds given to shape, and then the further dimensions of want
// that JSON does not show: those of a lone value, and those inside an empty array.
func appendImplied(shape, given, want tensor.Shape) tensor.Shape {
	shape = append(shape, given...)
	for _, dim := range want[len(given):] {
		switch {
		case len(given) == 0:
			shape = append(shape, 1)
		case given[len(given)-1] == 0:
			shape = append(shape, max(dim, 0))
		}
	}
	return shape
}
