package spec

import (
	"cmp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// CheckRequest compares a request, whose tensors are valid in themselves, with the signature
// and the limits, and puts its inputs in the signature's order. Errors are InvalidInput or TooLarge.
func (v *Version) CheckRequest(request *infer.Request) error {
	for _, name := range request.Outputs {
		if _, ok := tensor.FindInfo(v.Outputs, name); !ok {
			return infer.Errorf(infer.InvalidInput, "model %q has no output %q; it has %s", v.Model, name, tensor.Names(v.Outputs))
		}
	}
	inputs, err := v.conform("input", v.Inputs, request.Inputs)
	if err != nil {
		return err
	}
	request.Inputs = inputs
	if err := cmp.Or(v.checkLimits(inputs), request.Parameters.Check()); err != nil {
		return err
	}
	if v.TakesLists() && v.ListRows() > 0 {
		if err := v.checkListed(inputs); err != nil {
			return err
		}
	} else if v.Typed == nil && (v.Batch == nil || v.Batch.Probe) {
		return nil
	}
	for _, input := range inputs {
		if first := inputs[0]; input.Rows() != first.Rows() {
			return infer.Errorf(infer.InvalidInput, "model %q needs the same number of rows in every input, but %q has %d and %q has %d",
				v.Model, first.Name, first.Rows(), input.Name, input.Rows())
		}
	}
	return nil
}

// CheckOutputs compares what a model returned with the signature, and gives it
// back in the signature's order. Errors are ModelFailed.
func (v *Version) CheckOutputs(outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	return v.checkReturned(v.Outputs, outputs)
}

// CheckResponse is CheckOutputs for one response of a stream.
func (v *Version) CheckResponse(outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	return v.checkReturned(v.Responses(), outputs)
}

func (v *Version) checkReturned(infos []tensor.Info, outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	for _, output := range outputs {
		if err := output.Validate(); err != nil {
			return nil, infer.Errorf(infer.ModelFailed, "model %q: %v", v.Model, err)
		}
	}
	if v.TakesLists() {
		return declaredOnly(infos, outputs), nil
	}
	outputs, err := v.conform("output", infos, outputs)
	if err != nil {
		return nil, infer.Errorf(infer.ModelFailed, "%v", err)
	}
	return slices.Clone(outputs), nil
}

// SameSignature reports whether a request that was accepted for one version suits the other.
func (v *Version) SameSignature(other *Version) bool {
	same := func(a, b tensor.Info) bool {
		return a.Name == b.Name && a.Datatype == b.Datatype && slices.Equal(a.Shape, b.Shape) &&
			a.AnyRank == b.AnyRank && a.Optional == b.Optional
	}
	return v.Streaming == other.Streaming && (v.Sequence == nil) == (other.Sequence == nil) &&
		slices.EqualFunc(v.Inputs, other.Inputs, same) && slices.EqualFunc(v.Outputs, other.Outputs, same) && slices.EqualFunc(v.Yields, other.Yields, same)
}

func (v *Version) conform(kind string, infos []tensor.Info, given []tensor.Tensor) ([]tensor.Tensor, error) {
	for i, t := range given {
		if _, ok := tensor.FindInfo(infos, t.Name); !ok {
			return nil, infer.Errorf(infer.InvalidInput, "model %q has no %s %q; it has %s", v.Model, kind, t.Name, tensor.Names(infos))
		}
		if _, twice := tensor.Find(given[:i], t.Name); twice {
			return nil, infer.Errorf(infer.InvalidInput, "model %q: %s %q is given twice", v.Model, kind, t.Name)
		}
	}
	if slices.EqualFunc(given, infos, func(t tensor.Tensor, info tensor.Info) bool { return t.Name == info.Name && v.check(info, t) == nil }) {
		return given, nil
	}
	ordered := make([]tensor.Tensor, 0, len(given))
	for _, info := range infos {
		t, ok := tensor.Find(given, info.Name)
		if !ok {
			if info.Optional {
				continue
			}
			return nil, infer.Errorf(infer.InvalidInput, "model %q: %s %q (%v %v) is missing", v.Model, kind, info.Name, info.Datatype, info.Shape)
		}
		if err := v.check(info, t); err != nil {
			return nil, infer.Errorf(infer.InvalidInput, "model %q: %s %v", v.Model, kind, err)
		}
		ordered = append(ordered, t)
	}
	return ordered, nil
}
