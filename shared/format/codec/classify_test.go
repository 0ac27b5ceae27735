package codec_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestClassify(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	rows := floats("y", tensor.Shape{2, 3}, 0.5, 1.5, 0.5, nan, -inf, inf)
	for _, test := range []struct {
		scores  tensor.Tensor
		k       int
		batched bool
		want    tensor.Tensor
	}{
		{rows, 2, true, texts("y", tensor.Shape{2, 2}, "1.500000:1:b", "0.500000:0:a", "inf:2", "-inf:1:b")},
		{rows, 2, false, texts("y", tensor.Shape{2}, "inf:5", "1.500000:1:b")},
		{floats("y", tensor.Shape{2}, nan, 1), 9, false, texts("y", tensor.Shape{2}, "1.000000:1:b", "nan:0:a")},
		{floats("y", tensor.Shape{0, 3}), 2, true, texts("y", tensor.Shape{0, 2})},
		{floats("y", tensor.Shape{}, 1), 2, true, texts("y", tensor.Shape{1}, "1.000000:0:a")},
		{tensor.New("y", tensor.Shape{2}, []int64{1 << 62, 1<<62 + 1}), 1, false, texts("y", tensor.Shape{1}, "4611686018427387905:1:b")},
		{tensor.New("y", tensor.Shape{2}, []int8{-3, -2}), 1, false, texts("y", tensor.Shape{1}, "-2:1:b")},
	} {
		got, err := codec.Classify(test.scores, test.k, []string{"a", "b"}, test.batched)
		require.NoError(t, err)
		requireInputs(t, codec.Call{Inputs: []tensor.Tensor{got}}, test.want)
	}
	_, err := codec.Classify(texts("z", tensor.Shape{1}, "a"), 1, nil, false)
	requireError(t, err, infer.InvalidInput, "ranks numbers")
}

func TestClassifyOutputFollowsTheVersion(t *testing.T) {
	v := &spec.Version{Runtime: spec.RuntimeONNX, Outputs: []tensor.Info{input("y", tensor.FP32, -1, 2)}, Labels: map[string][]string{"y": {"a", "b"}}}
	for batch, shape := range map[*spec.Batch]tensor.Shape{nil: {1}, {MaxRows: 8}: {1, 1}} {
		v.Batch = batch
		got, err := codec.ClassifyOutput(v, floats("y", tensor.Shape{1, 2}, 0, 1), 1)
		require.NoError(t, err)
		require.Equal(t, texts("y", shape, "1.000000:1:b"), got)
	}
}
