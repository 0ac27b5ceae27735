package modeldir_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestONNXOptions(t *testing.T) {
	with := func(yaml string) tree {
		return tree{"m/model.onnx": onnxFile(tensor.Shape{-1, 4}), "m/model.yaml": yaml}
	}
	require.Empty(t, with("").version(t).With)
	require.JSONEq(t, `{"tf32": true, "check_indices": false, "optimization": "basic", "session": {"session.disable_prepacking": "1"}, "cuda": {"prefer_nhwc": "0"}}`,
		string(with("onnx: {tf32: true, check_indices: false, optimization: basic, session: {session.disable_prepacking: True}, cuda: {prefer_nhwc: 0}}").version(t).With))
	for yaml, want := range map[string]string{
		"onnx: {optimization: extnded}":                                `did you mean "extended"?`,
		"onnx: {session: {session.disable_prepaking: 1}}":              `did you mean "session.disable_prepacking"?`,
		"onnx: {session: {session.optimized_model_filepath: out.ort}}": "is not among the options that a model may set",
		"onnx: {session: {ep.context_file_path: out.onnx}}":            "is not among the options that a model may set",
		"onnx: {cuda: {gpu_external_alloc: 4096}}":                     "is not among the options that a model may set",
		"onnx: {cuda: {gpu_mem_limit: 1}}":                             "is decided by gpu.memory",
		"onnx: {cuda: {use_tf32: 1}}":                                  "is decided by onnx.tf32",
		"onnx: {cuda: {prefer_nhwc: 2}}":                               `is "2"; it must be 0 or 1`,
	} {
		require.Contains(t, with(yaml).failure(t), want)
	}
}
