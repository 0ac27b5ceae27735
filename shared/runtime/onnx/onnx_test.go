package onnx_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

func version(t testing.TB, name string) *spec.Version {
	t.Helper()
	file, err := onnxfile.Read(filepath.Join("testdata", name+".onnx"))
	require.NoError(t, err)
	return &spec.Version{Model: name, Number: 1, Entry: name + ".onnx", Inputs: file.Inputs, Outputs: file.Outputs}
}

func loadFrom(t testing.TB, v *spec.Version, dir string, n int) []infer.Runner {
	t.Helper()
	runners, err := onnx.Load(t.Context(), v, dir, n, logger(t))
	require.NoError(t, err)
	require.Len(t, runners, n)
	for _, runner := range runners {
		t.Cleanup(func() { require.NoError(t, runner.Close()) })
	}
	return runners
}

func load(t testing.TB, name string) infer.Runner {
	t.Helper()
	return loadFrom(t, version(t, name), "testdata", 1)[0]
}

func run(t testing.TB, runner infer.Runner, inputs ...tensor.Tensor) []tensor.Tensor {
	t.Helper()
	outputs, err := runner.Run(t.Context(), infer.Batch{Inputs: inputs})
	require.NoError(t, err)
	return outputs
}

func vector[T tensor.Element](name string, values ...T) tensor.Tensor {
	return tensor.New(name, tensor.Shape{len(values)}, values)
}

func matrix(name string, rows, columns int) tensor.Tensor {
	return tensor.New(name, tensor.Shape{rows, columns}, make([]float32, rows*columns))
}

// pattern fills a tensor with bytes that differ, starting offset bytes past an aligned address.
func pattern(info tensor.Info, shape tensor.Shape, offset int) tensor.Tensor {
	count := shape.Elements()
	if info.Datatype == tensor.Bytes {
		samples := []string{"a\x00b", "", "é", "\xff\xfe", "long enough not to be stored in place", ""}
		return tensor.NewBytes(info.Name, shape, slices.Repeat(samples, count/len(samples)+1)[:count])
	}
	size := count * info.Datatype.Size()
	data := tensor.New("", nil, make([]uint64, size/8+2)).Data[offset : offset+size]
	for i := range data {
		if data[i] = byte(i*37 + 1); info.Datatype == tensor.Bool {
			data[i] &= 1
		}
	}
	return tensor.Tensor{Name: info.Name, Datatype: info.Datatype, Shape: shape, Data: data}
}

func patterns(v *spec.Version, shape tensor.Shape, offset int) []tensor.Tensor {
	var inputs []tensor.Tensor
	for _, info := range v.Inputs {
		inputs = append(inputs, pattern(info, shape, offset))
	}
	return inputs
}

func TestEveryDatatypeCrossesUnchanged(t *testing.T) {
	v, runner := version(t, "echo"), load(t, "echo")
	require.Len(t, v.Inputs, int(tensor.BF16))
	for _, shape := range []tensor.Shape{{2, 3}, {1}, {}, nil, {0}, {2, 0, 3}} {
		for _, offset := range []int{0, 1} {
			inputs := patterns(v, shape, offset)
			outputs := run(t, runner, inputs...)
			require.Len(t, outputs, len(inputs))
			for i, output := range outputs {
				require.Equal(t, "out_"+output.Datatype.String(), output.Name)
				require.Equal(t, shape.String(), output.Shape.String(), output.Name)
				require.Equal(t, string(inputs[i].Data), string(output.Data), "%s of shape %v", output.Name, shape)
			}
		}
	}
}

func TestOnlyEmptyStrings(t *testing.T) {
	inputs := patterns(version(t, "echo"), tensor.Shape{2}, 0)
	last := len(inputs) - 1
	inputs[last] = tensor.NewBytes("in_BYTES", tensor.Shape{2}, []string{"", ""})
	require.Equal(t, inputs[last].Renamed("out_BYTES"), run(t, load(t, "echo"), inputs...)[last])
}

func TestComputedHalvesAndScalar(t *testing.T) {
	outputs := run(t, load(t, "halves"), vector[float32]("x", 1.5, -2, 64))
	require.Equal(t, []tensor.Tensor{
		tensor.FromFloat64s("fp16", tensor.FP16, tensor.Shape{3}, []float64{1.5, -2, 64}),
		tensor.FromFloat64s("bf16", tensor.BF16, tensor.Shape{3}, []float64{1.5, -2, 64}),
		tensor.New("sum", tensor.Shape{}, []float32{63.5}),
	}, outputs)
}

func TestSomeOutputsInAnotherOrder(t *testing.T) {
	v := version(t, "halves")
	v.Outputs = []tensor.Info{v.Outputs[2], v.Outputs[0]}
	outputs := run(t, loadFrom(t, v, "testdata", 1)[0], vector[float32]("x", 1))
	require.Len(t, outputs, 2)
	require.Equal(t, []string{"sum", "fp16"}, []string{outputs[0].Name, outputs[1].Name})
}

func TestOutputsOutliveLaterRunsAndTheModel(t *testing.T) {
	runner := load(t, "fixed")
	first := run(t, runner, tensor.New("x", tensor.Shape{1, 4}, []float32{1, 2, 3, 4}))
	run(t, runner, matrix("x", 1, 4))
	require.NoError(t, runner.Close())
	require.Equal(t, []float32{2, 4, 6, 8}, tensor.Values[float32](first[0]))
}

func TestNoInputs(t *testing.T) {
	require.Equal(t, []tensor.Tensor{vector[float32]("y", 1, 2)}, run(t, load(t, "constant")))
}

func TestOptionalInputAndOutput(t *testing.T) {
	runner := load(t, "maybe")
	given := func(is bool) tensor.Tensor { return tensor.New("given", tensor.Shape{}, []bool{is}) }
	require.Equal(t, []tensor.Tensor{given(true), vector[float32]("y", 7)}, run(t, runner, vector[float32]("x", 7)))
	require.Equal(t, []tensor.Tensor{given(false)}, run(t, runner))
}

func TestScikitLearnExports(t *testing.T) {
	text, err := os.ReadFile("testdata/sklearn.json")
	require.NoError(t, err)
	var cases map[string]struct {
		X      []float32
		Labels []string
		Scores []float64
	}
	require.NoError(t, json.Unmarshal(text, &cases))
	require.NotEmpty(t, cases)
	for name, want := range cases {
		t.Run(name, func(t *testing.T) {
			outputs := run(t, load(t, name), tensor.New("X", tensor.Shape{len(want.X) / 4, 4}, want.X))
			outputs, err := version(t, name).CheckOutputs(outputs)
			require.NoError(t, err)
			require.InDeltaSlice(t, want.Scores, outputs[len(outputs)-1].Float64s(), 1e-5)
			require.Equal(t, want.Labels, labels(outputs[0]))
		})
	}
}

func labels(t tensor.Tensor) (texts []string) {
	switch t.Datatype {
	case tensor.Bytes:
		for _, element := range t.Elements() {
			texts = append(texts, string(element))
		}
	case tensor.Int64:
		for _, value := range tensor.Values[int64](t) {
			texts = append(texts, strconv.FormatInt(value, 10))
		}
	}
	return texts
}

func TestZipMapKeepsTheOrderOfItsClasses(t *testing.T) {
	for _, name := range []string{"zipmap_ints", "zipmap_strings"} {
		runner := load(t, name)
		x := tensor.New("x", tensor.Shape{2, 3}, []float32{1, 2, 3, 4, 5, 6})
		require.Equal(t, []tensor.Tensor{x.Renamed("y")}, run(t, runner, x), name)
		require.Equal(t, tensor.Shape{0, 3}, run(t, runner, matrix("x", 0, 3))[0].Shape, name)
	}
}

func TestRunErrors(t *testing.T) {
	three, seven := vector[float32]("a", 1, 2, 3), vector[int64]("b", 7)
	unequal := []tensor.Tensor{matrix("a", 2, 3), matrix("b", 4, 5)}
	for _, c := range []struct {
		model  string
		inputs []tensor.Tensor
		code   infer.Code
		want   string
	}{
		{"fixed", []tensor.Tensor{matrix("x", 2, 4)}, infer.InvalidInput, "Got: 2 Expected: 1"},
		{"fixed", []tensor.Tensor{matrix("z", 1, 4)}, infer.InvalidInput, `no input "z"`},
		{"add", unequal, infer.InvalidInput, "Add: Attempting to broadcast an axis by a dimension other than 1. 3 by 5"},
		{"matmul", unequal, infer.InvalidInput, "MatMul: MatMul dimension mismatch"},
		{"concat", unequal, infer.InvalidInput, "Concat: Non concat axis dimensions must match"},
		{"gather", []tensor.Tensor{three, seven}, infer.InvalidInput, "Gather: indices element out of data bounds, idx=7"},
		{"elements", []tensor.Tensor{three, seven}, infer.InvalidInput, "GatherElements: GatherElements op: Out of range"},
		{"reshape", []tensor.Tensor{three, seven}, infer.InvalidInput, "Reshape: The input tensor cannot be reshaped"},
		{"top", []tensor.Tensor{three, seven}, infer.InvalidInput, "TopK: k argument [7]"},
		{"divide", []tensor.Tensor{vector[int64]("a", 1), vector[int64]("b", 0)}, infer.InvalidInput, "Div: Integer division by zero"},
		{"parse", []tensor.Tensor{tensor.NewBytes("a", tensor.Shape{1}, []string{"x"})}, infer.InvalidInput, "operator Cast"},
		{"zeros", []tensor.Tensor{vector[int64]("a", 1<<56)}, infer.ModelFailed, "failed at operator ConstantOfShape: Failed to allocate"},
	} {
		t.Run(c.model, func(t *testing.T) {
			_, err := load(t, c.model).Run(t.Context(), infer.Batch{Inputs: c.inputs})
			require.ErrorContains(t, err, fmt.Sprintf("model %q", c.model))
			require.ErrorContains(t, err, c.want)
			require.Equal(t, c.code, infer.AsError(err).Code)
		})
	}
}

func TestLoadErrors(t *testing.T) {
	_, err := onnx.Load(t.Context(), version(t, "unknown_op"), "testdata", 1, logger(t))
	require.ErrorContains(t, err, "cannot load unknown_op.onnx")
	require.ErrorContains(t, err, "NoSuchOperator")

	v := version(t, "fixed")
	_, err = onnx.Load(t.Context(), v, t.TempDir(), 1, logger(t))
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = onnx.Load(t.Context(), v, "testdata", 0, logger(t))
	require.ErrorContains(t, err, "at least 1 instance")
	v.Outputs[0].Name = "z"
	_, err = onnx.Load(t.Context(), v, "testdata", 1, logger(t))
	require.EqualError(t, err, `fixed.onnx has no output "z"; it has "y"`)
}
