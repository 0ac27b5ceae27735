package combine_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/combine"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

func pairs(values ...float32) tensor.Tensor {
	return tensor.New("scores", tensor.Shape{len(values) / 2, 2}, values)
}

func TestApply(t *testing.T) {
	nan := float32(math.NaN())
	for name, test := range map[string]struct {
		step       spec.Step
		a, b, want tensor.Tensor
	}{
		"mean":            {spec.Step{Combine: "mean"}, pairs(1, 2), pairs(3, 6), pairs(2, 4)},
		"weighted mean":   {spec.Step{Combine: "mean", Weights: []float64{3, 1}}, pairs(0, 4), pairs(4, 8), pairs(1, 5)},
		"weight of zero":  {spec.Step{Combine: "mean", Weights: []float64{0, 1}}, pairs(nan, 4), pairs(4, 8), pairs(4, 8)},
		"best per row":    {spec.Step{Combine: "best"}, pairs(.9, .1, .5, .5), pairs(.6, .4, .2, .8), pairs(.9, .1, .2, .8)},
		"best on a tie":   {spec.Step{Combine: "best"}, pairs(.7, .3), pairs(.3, .7), pairs(.7, .3)},
		"best avoids NaN": {spec.Step{Combine: "best"}, pairs(nan, 1), pairs(.5, .5), pairs(.5, .5)},
		"best of no rows": {spec.Step{Combine: "best"}, pairs(), pairs(), pairs()},
	} {
		got, err := combine.Apply(test.step, []tensor.Tensor{test.a, test.b})
		require.NoError(t, err, name)
		require.Equal(t, test.want.Shape, got.Shape, name)
		require.Equal(t, test.want.Float64s(), got.Float64s(), name)
	}
}

func TestMembersOfDifferentShapesAreNamed(t *testing.T) {
	step := spec.Step{Combine: "mean", Of: []string{"a.y", "b.y"}}
	_, err := combine.Apply(step, []tensor.Tensor{pairs(1, 2), pairs(1, 2, 3, 4)})
	require.ErrorContains(t, err, "a.y is FP32 [1, 2] and b.y is FP32 [2, 2]")
}
