package onnx_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func TestSessionOptionsTakeEffect(t *testing.T) {
	// The declared shape is wrong, which only strict inference refuses.
	g := onnxtest.New()
	path := g.Output("y", g.Op("Relu", g.Input("x", tensor.FP32, 2)), tensor.FP32, 3).Save(t, t.TempDir())
	file, err := onnxfile.Read(path)
	require.NoError(t, err)
	v := &spec.Version{Model: "m", Entry: filepath.Base(path), Inputs: file.Inputs, Outputs: file.Outputs, With: json.RawMessage(`{"optimization": "none"}`)}
	loadFrom(t, v, filepath.Dir(path), 1)
	for with, want := range map[string]string{
		`{"session": {"session.strict_shape_type_inference": "1"}}`: "ShapeInferenceError",
		`{"session": {"session.optimized_model_filepath": "x"}}`:    "is not among the options that a model may set",
	} {
		v.With = json.RawMessage(with)
		_, err = onnx.Load(t.Context(), v, filepath.Dir(path), 1, logger(t))
		require.ErrorContains(t, err, want)
	}
}

func TestTheArenaLeavesRoomForCUDA(t *testing.T) {
	for share, want := range map[int64]int64{0: 0, 32 << 20: 32 << 20, 512 << 20: 128 << 20, 6 << 30: 6<<30 - 600<<20} {
		require.Equal(t, want, onnx.ArenaFor(share, 600<<20), share)
	}
}
