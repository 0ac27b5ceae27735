package onnx_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func TestALargeRunGivesItsMemoryBack(t *testing.T) {
	dir, g := t.TempDir(), onnxtest.New()
	g.Output("y", g.Op("Neg", g.Input("x", tensor.FP32, "n")), tensor.FP32, "n").Save(t, dir)
	v := &spec.Version{Model: "negate", Entry: "model.onnx", Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32, AnyRank: true}}}
	runners, err := onnx.Load(t.Context(), v, dir, 1, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer runners[0].Close()
	x := make([]float32, onnx.LargeRun/2/4)
	x[0] = 3
	for range 2 {
		outputs, err := runners[0].Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{len(x)}, x)}})
		require.NoError(t, err)
		require.EqualValues(t, -3, tensor.Values[float32](outputs[0])[0])
		kept, err := onnx.ArenaSize(runners[0])
		require.NoError(t, err)
		require.Positive(t, kept)
		require.LessOrEqual(t, kept, 1<<20)
	}
}
