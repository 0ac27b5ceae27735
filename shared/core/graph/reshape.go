package graph

import (
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// shaping is how an ensemble changes the shapes of tensors, never their data. The zero value changes none.
type shaping struct {
	fitRows  bool
	reshapes spec.Reshapes
	// inputs are as callers see them. They are kept only if one has a reshape.
	inputs []tensor.Info
}

func newShaping(v *spec.Version) shaping {
	s := shaping{fitRows: v.Ensemble.FitRows, reshapes: v.Reshapes}
	if len(v.Reshapes.Inputs) > 0 {
		s.inputs = v.Inputs
	}
	return s
}

// FromCaller returns a checked input of the ensemble as its steps see it.
func (s *shaping) FromCaller(t tensor.Tensor) tensor.Tensor {
	if inner, ok := s.reshapes.Inputs[t.Name]; ok {
		info, _ := tensor.FindInfo(s.inputs, t.Name)
		t, _ = spec.Reshape(t, info.Shape, inner) // It fits the signature.
	}
	return t
}

// Fit returns t under the name, and if it can in the shape, that its receiver wants.
func (s *shaping) Fit(t tensor.Tensor, want tensor.Info) tensor.Tensor {
	t.Shape = s.fitShape(t.Shape, want)
	return t.FitEmpty(want.Shape).Renamed(want.Name)
}

// ToCaller returns t as the given output of the ensemble.
func (s *shaping) ToCaller(t tensor.Tensor, output tensor.Info) (tensor.Tensor, error) {
	inner := s.inside(output)
	t = s.Fit(t, inner)
	if s.reshapes.Outputs[output.Name] == nil {
		return t, nil
	}
	t, err := spec.Reshape(t, inner.Shape, output.Shape)
	if err != nil {
		return t, infer.Errorf(infer.ModelFailed, "the ensemble's output %v", err)
	}
	return t, nil
}

// inside describes an output of the ensemble as its source must give it.
func (s *shaping) inside(output tensor.Info) tensor.Info {
	if shape, ok := s.reshapes.Outputs[output.Name]; ok {
		output.Shape = shape
	}
	return output
}

// fitShape adds or removes a leading 1, if the ensemble does that and the shape then fits.
func (s *shaping) fitShape(shape tensor.Shape, want tensor.Info) tensor.Shape {
	if !s.fitRows || want.AnyRank || len(shape) == len(want.Shape) {
		return shape
	}
	if longer := append(tensor.Shape{1}, shape...); longer.Fits(want.Shape) {
		return longer
	}
	if append(tensor.Shape{1}, want.Shape...).Fits(shape) {
		return shape[1:]
	}
	return shape
}

// suits reports whether Fit can make some tensor of one description satisfy the other.
func (s *shaping) suits(given, want tensor.Info) bool {
	given.Shape = s.fitShape(given.Shape, want)
	return fits(given, want)
}
