package modeldir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func onnx(yaml string, shape ...int) tree {
	return tree{"m/model.onnx": onnxFile(shape), "m/model.yaml": yaml}
}

func TestRuntimeAndEntry(t *testing.T) {
	file := dynamicONNX()
	for entry, files := range map[string]tree{
		"model.onnx":     {"m/model.onnx": file, "m/other.onnx": ""},
		"net.onnx":       {"m/net.onnx": file, "m/old/model.onnx": ""},
		"own.onnx":       {"m/model.onnx": "", "m/2/own.onnx": file},
		"export/a.onnx":  {"m/model.yaml": "", "m/export/a.onnx": file},
		"beside-py.onnx": {"m/model.yaml": "runtime: onnx", "m/model.py": "", "m/beside-py.onnx": file},
	} {
		v := files.version(t)
		require.Equal(t, spec.RuntimeONNX, v.Runtime, entry)
		require.Equal(t, entry, v.Entry)
	}
	v := tree{"m/model.yaml": signature, "m/model.py": "", "m/encoder.onnx": "", "m/decoder.onnx": ""}.version(t)
	require.Equal(t, spec.RuntimePython, v.Runtime)
}

func TestONNXBatching(t *testing.T) {
	require.Equal(t, &spec.Batch{MaxRows: 32, Probe: true}, onnx("", -1, 4).version(t).Batch)
	require.Equal(t, &spec.Batch{MaxRows: 32}, onnx("batch: true", -1, 4).version(t).Batch)
	require.Nil(t, onnx("batch: false", -1, 4).version(t).Batch)
	require.Nil(t, onnx("", 1, 4).version(t).Batch)
	require.Nil(t, onnx("").version(t).Batch)
	require.Nil(t, onnx("inputs: [{name: x, shape: [2, 4]}]", -1, 4).version(t).Batch)

	for _, inputs := range []string{"", "inputs: [{name: x, shape: [-1, 4]}]", "inputs: [{name: x, shape: [1, 4]}]"} {
		v := onnx("batch: {max_rows: 1}\n"+inputs, 1, 4).version(t)
		require.Equal(t, &spec.Batch{MaxRows: 1}, v.Batch)
		require.Equal(t, []tensor.Info{fp32("x", -1, 4)}, v.Inputs)
		require.Equal(t, []tensor.Info{fp32("y", -1, 4), fp32("z", -1, 4)}, v.Outputs)
	}
	require.Contains(t, onnx("batch: true", 1, 4).failure(t), `input "x" has shape [1, 4]; set batch: {max_rows: 1}`)
	require.Contains(t, onnx("batch: {max_rows: 1}", 2, 4).failure(t), `input "x" has shape [2, 4]; export the model`)
}

func TestONNXDeclarations(t *testing.T) {
	v := onnx("inputs: [{name: x, datatype: FP32, shape: [-1, 7]}]\noutputs: [{name: z}]", -1, -1).version(t)
	require.Equal(t, []tensor.Info{fp32("x", -1, 7)}, v.Inputs)
	require.Equal(t, []tensor.Info{fp32("z", -1, -1)}, v.Outputs)

	for yaml, want := range map[string]string{
		"inputs: [{name: X}]":                         `1: inputs[0].name is "X", which is not among the inputs of model.onnx; did you mean "x"?`,
		"outputs:\n- name: y\n  datatype: FP64":       `3: outputs[0].datatype is FP64, but in model.onnx "y" is FP32`,
		"inputs: [{name: x, shape: [1, 5]}]":          `1: inputs[0].shape is [1, 5], but in model.onnx "x" has shape [1, 4]; a declared`,
		"inputs: [{name: x, shape: [-1, 4]}]":         `1: inputs[0].shape is [-1, 4], but in model.onnx "x" has shape [1, 4]; set batch: {max_rows: 1}`,
		"inputs: [{name: x, optional: true}]":         "1: inputs[0].optional is true, but",
		"inputs: [{name: x, content_type: text/csv}]": "1: inputs[0].content_type is for BYTES",
		"outputs: [{name: y, from: a.b}]":             "1: outputs[0].from belongs to an ensemble",
	} {
		require.Contains(t, onnx(yaml, 1, 4).failure(t), "m/model.yaml:"+want)
	}
}

func TestONNXFiles(t *testing.T) {
	files := tree{"m/model.onnx": onnxFile(tensor.Shape{-1}, "data/weights.bin")}
	require.Equal(t, `m: m/model.onnx keeps weights in "data/weights.bin", which is not beside it; copy it there`, files.failure(t))
	files["m/data/weights.bin"] = ""
	require.Equal(t, []string{"data/weights.bin", "model.onnx"}, filePaths(files.version(t)))
	require.Contains(t, tree{"m/model.onnx": "<html>"}.failure(t), "m/model.onnx")
}

func TestOperations(t *testing.T) {
	const image = "op: image\nwith: {resize: [8, 6], color: gray, mean: .5, datatype: fp16}\n"
	v := tree{"m/model.yaml": image}.version(t)
	require.Equal(t, spec.RuntimePreprocess, v.Runtime)
	require.Equal(t, spec.ServicePreprocess, v.Service)
	require.Equal(t, []tensor.Info{{Name: "pixels", Datatype: tensor.FP16, Shape: tensor.Shape{-1, 1, 8, 6}}}, v.Outputs)
	require.Zero(t, v.Instances)
	op, err := v.Operation()
	require.NoError(t, err)
	require.EqualValues(t, []float64{0.5}, op.(*spec.ImageOptions).Mean)
	require.Equal(t, spec.FilterBilinear, op.(*spec.ImageOptions).Filter)

	overridden := tree{"m/model.yaml": image + "batch: {max_wait: 1ms}\ninstances: 3"}.version(t)
	require.Equal(t, &spec.Batch{MaxRows: v.Batch.MaxRows, MaxWait: time.Millisecond}, overridden.Batch)
	require.Equal(t, 3, overridden.Instances)
	require.Nil(t, tree{"m/model.yaml": image + "batch: false"}.version(t).Batch)

	v = tree{"m/model.yaml": "op: classify\nwith: {labels: labels.txt}", "m/labels.txt": "a\n", "m/1/labels.txt": "a\nb\nc\n"}.version(t)
	require.Equal(t, []tensor.Info{fp32("scores", -1, 3)}, v.Inputs)

	v = tree{"m/model.yaml": `op: http
outputs: [{name: age, datatype: FP32, shape: [-1]}]
with: {url: "http://store.example/{key}", headers: {X-Version: 2}, defaults: {age: 1.5}, timeout: 250ms, retries: 0}`}.version(t)
	op, err = v.Operation()
	require.NoError(t, err)
	lookup := op.(*spec.HTTPOptions)
	require.Equal(t, map[string]string{"X-Version": "2"}, lookup.Headers)
	require.JSONEq(t, "1.5", string(lookup.Defaults["age"]))
	require.EqualValues(t, 250*time.Millisecond, lookup.Timeout)
	require.Zero(t, *lookup.Retries)
}

func TestOperationErrors(t *testing.T) {
	for yaml, want := range map[string]string{
		"op: imgae":                                 `1: op "imgae" is unknown; did you mean "image"?`,
		"runtime: preprocess":                       "1: runtime is preprocess, which needs an op",
		"op: image\nwith:\n  resise: 8":             `3: unknown key "resise" in with; did you mean "resize"?`,
		"op: image\nwith:\n  fill: 1\n  resize: a":  "4: with.resize: expected a whole number",
		"op: image\nwith:\n  resize: 8\n  fill: -1": "4: fill is -1",
		"op: classify\nwith:\n  softmax: 2":         `3: with.softmax must be true or false, not "2"`,
		"op: classify\nwith:\n  labels: absent.txt": `3: labels names "absent.txt"`,
		"op: image\nbatch: true":                    "2: batch cannot be declared: op image",
		"op: image\ninputs: [{name: image}]":        `2: inputs[0] ("image") needs a datatype`,
		"op: image\nservice: model":                 `2: service is "model"; for runtime preprocess it must be preprocess`,
	} {
		require.Contains(t, tree{"m/model.yaml": yaml}.failure(t), "m/model.yaml:"+want)
	}
}
