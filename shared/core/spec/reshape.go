package spec

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Reshapes gives, by name, the shapes that tensors have inside a model, where callers see others.
type Reshapes struct {
	Inputs  map[string]tensor.Shape `json:"inputs,omitempty"`
	Outputs map[string]tensor.Shape `json:"outputs,omitempty"`
}

// CheckReshape says why not every tensor of one shape can be given the other.
func CheckReshape(a, b tensor.Shape) error {
	measure := func(shape tensor.Shape) (open int, elements *big.Int) {
		elements = big.NewInt(1)
		for _, dim := range shape {
			if dim == -1 {
				open++
			} else {
				elements.Mul(elements, big.NewInt(int64(dim)))
			}
		}
		return open, elements
	}
	openA, elementsA := measure(a)
	openB, elementsB := measure(b)
	switch {
	case openA != openB:
		return fmt.Errorf("%v and %v must have the same number of -1", a, b)
	case elementsA.Cmp(elementsB) != 0:
		return fmt.Errorf("the sizes in %v multiply to %v, and those in %v to %v", a, elementsA, b, elementsB)
	}
	return nil
}

// Reshape takes t from one shape to another, which have passed CheckReshape. The
// sizes that t has for each -1 carry over in order. It fails if t does not fit from.
func Reshape(t tensor.Tensor, from, to tensor.Shape) (tensor.Tensor, error) {
	if !from.Fits(t.Shape) {
		return t, fmt.Errorf("%q has shape %v, but its reshape expects %v", t.Name, t.Shape, from)
	}
	shape := append(tensor.Shape{}, to...)
	for i, dim := range from {
		if dim == -1 {
			shape[slices.Index(shape, -1)] = t.Shape[i]
		}
	}
	t.Shape = shape
	return t, nil
}

// Inside returns a signature with the shapes that the model itself has.
func Inside(infos []tensor.Info, reshapes map[string]tensor.Shape) []tensor.Info {
	infos = slices.Clone(infos)
	for i, info := range infos {
		if shape, ok := reshapes[info.Name]; ok {
			infos[i].Shape = shape
		}
	}
	return infos
}
