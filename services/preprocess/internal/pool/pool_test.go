package pool_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/opstest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestPool(t *testing.T) {
	// The rows are padded on the right, padded on the left, and all padding.
	nan := math.NaN()
	hidden := []float64{0, 2, 6, 6, nan, nan, nan, nan, nan, nan, -4, 3, 1, 1, 1, 1, 1, 1}
	mask := tensor.New("attention_mask", tensor.Shape{3, 3}, []int64{1, 1, 0, 0, 0, 1, 0, 0, 0})
	for with, want := range map[string][]float64{
		`{}`:                                 {3, 4, -4, 3, 0, 0},
		`{"normalize": true}`:                {0.6, 0.8, -0.8, 0.6, 0, 0},
		`{"mode": "cls"}`:                    {0, 2, -4, 3, 0, 0},
		`{"mode": "cls", "normalize": true}`: {0, 1, -0.8, 0.6, 0, 0},
	} {
		for _, datatype := range []tensor.Datatype{tensor.FP16, tensor.FP32, tensor.FP64} {
			op := opstest.Model{Op: "pool", With: with,
				Inputs: []tensor.Info{{Name: "hidden", Datatype: datatype, Shape: tensor.Shape{-1, -1, -1}}}}.Load(t)
			got := op.Outputs(t, tensor.FromFloat64s("hidden", datatype, tensor.Shape{3, 3, 2}, hidden), mask)[0]
			require.Equal(t, tensor.Shape{3, 2}, got.Shape)
			require.InDeltaSlice(t, want, got.Float64s(), 1e-6, "%s %v", with, datatype)
		}
	}
}

func TestShapes(t *testing.T) {
	op := opstest.Model{Op: "pool", With: `{}`}.Load(t)
	zeros := func(hidden, mask tensor.Shape) []tensor.Tensor {
		return []tensor.Tensor{
			tensor.New("hidden", hidden, make([]float32, hidden.Elements())),
			tensor.New("attention_mask", mask, make([]int64, mask.Elements())),
		}
	}
	require.Contains(t, op.Failure(t, infer.InvalidInput, zeros(tensor.Shape{1, 3, 2}, tensor.Shape{1, 4})...), "needs [1, 3]")
	require.Contains(t, op.Failure(t, infer.InvalidInput, zeros(tensor.Shape{1, 0, 1 << 20}, tensor.Shape{1, 0})...), "nothing to pool")
	require.Equal(t, tensor.Shape{0, 1 << 20}, op.Outputs(t, zeros(tensor.Shape{0, 1, 1 << 20}, tensor.Shape{0, 1})...)[0].Shape)
}
