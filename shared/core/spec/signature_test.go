package spec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// pairModel takes and gives a and an optional b.
func pairModel() *spec.Version {
	infos := func() []tensor.Info {
		return []tensor.Info{
			{Name: "a", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}},
			{Name: "b", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, Optional: true},
		}
	}
	return &spec.Version{Model: "m", Inputs: infos(), Outputs: infos()}
}

func zeros(name string, shape ...int) tensor.Tensor {
	return tensor.New(name, shape, make([]float32, tensor.Shape(shape).Elements()))
}

func TestTensorsComeInTheSignaturesOrder(t *testing.T) {
	a, b := zeros("a", 1, 2), zeros("b", 3)
	request := infer.Request{Inputs: []tensor.Tensor{b, a}}
	require.NoError(t, pairModel().CheckRequest(&request))
	require.Equal(t, []tensor.Tensor{a, b}, request.Inputs)
	outputs, err := pairModel().CheckOutputs([]tensor.Tensor{b, a})
	require.NoError(t, err)
	require.Equal(t, []tensor.Tensor{a, b}, outputs)
	require.NoError(t, pairModel().CheckRequest(&infer.Request{Inputs: []tensor.Tensor{a}}))
}

func TestMismatchesBlameTheCallerOrTheModel(t *testing.T) {
	for want, tensors := range map[string][]tensor.Tensor{
		`"a" (FP32 [-1, 2]) is missing`:          {zeros("b", 1)},
		`"c"; it has "a", "b"`:                   {zeros("a", 1, 2), zeros("c", 1)},
		`"a" is given twice`:                     {zeros("a", 1, 2), zeros("a", 1, 2)},
		`"a" has shape [1, 3], expected [-1, 2]`: {zeros("a", 1, 3)},
		`"a" has datatype INT8, expected FP32`:   {tensor.New("a", tensor.Shape{1, 2}, []int8{1, 2})},
	} {
		err := pairModel().CheckRequest(&infer.Request{Inputs: tensors})
		require.ErrorContains(t, err, want)
		require.True(t, infer.HasCode(err, infer.InvalidInput))
		_, err = pairModel().CheckOutputs(tensors)
		require.ErrorContains(t, err, want)
		require.True(t, infer.HasCode(err, infer.ModelFailed))
	}
	require.ErrorContains(t, pairModel().CheckRequest(&infer.Request{Outputs: []string{"c"}}), `no output "c"`)
	_, err := pairModel().CheckOutputs([]tensor.Tensor{{Name: "a", Datatype: tensor.FP32, Shape: tensor.Shape{1, 2}}})
	require.True(t, infer.HasCode(err, infer.ModelFailed), "an output without its data")
}

func TestOnlyDeclaredBatchingNeedsEqualRows(t *testing.T) {
	v, request := pairModel(), infer.Request{Inputs: []tensor.Tensor{zeros("a", 1, 2), zeros("b", 3)}}
	v.Batch = &spec.Batch{MaxRows: 8, Probe: true}
	require.NoError(t, v.CheckRequest(&request))
	v.Batch.Probe = false
	require.ErrorContains(t, v.CheckRequest(&request), `"a" has 1 and "b" has 3`)
}

func TestSameSignature(t *testing.T) {
	v := pairModel()
	v.Inputs[0].ContentType, v.Instances = "image/png", 2
	require.True(t, v.SameSignature(pairModel()))
	for _, change := range []func(*spec.Version){
		func(v *spec.Version) { v.Inputs[0].Name = "z" },
		func(v *spec.Version) { v.Inputs[0].Datatype = tensor.FP64 },
		func(v *spec.Version) { v.Inputs[0].Shape[1] = 3 },
		func(v *spec.Version) { v.Inputs[1].Optional = false },
		func(v *spec.Version) { v.Outputs = v.Outputs[:1] },
	} {
		v := pairModel()
		change(v)
		require.False(t, v.SameSignature(pairModel()))
	}
}
