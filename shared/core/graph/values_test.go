package graph_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestAFloatEqualsTheNumberThatWasWrittenForIt(t *testing.T) {
	for _, datatype := range []tensor.Datatype{tensor.FP16, tensor.BF16, tensor.FP32, tensor.FP64} {
		p := tensor.FromFloat64s("p", datatype, tensor.Shape{6}, []float64{0.1, 0.7, 0.9, 4096, math.Inf(1), math.NaN()})
		for condition, want := range map[string][]bool{
			"p >= 0.9":             {false, false, true, true, true, false},
			"p > 0.1":              {false, true, true, true, true, false},
			"p <= parameters.most": {true, true, false, false, false, false},
			"p in [0.7, 4096]":     {false, true, false, true, false, false},
		} {
			got, err := matcher(t, condition, p)(6, `{"most":0.7}`)
			require.NoError(t, err)
			require.Equal(t, want, got, "%s in %v", condition, datatype)
		}
	}
}
