package onnxfile_test

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

func read(t *testing.T, name string) onnxfile.Model {
	t.Helper()
	model, err := onnxfile.Read(filepath.Join("testdata", name+".onnx"))
	require.NoError(t, err)
	return model
}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".onnx"))
	require.NoError(t, err)
	return data
}

func write(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.onnx")
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path
}

// nested encodes fields that each hold only the next, around content and then missing more bytes.
func nested(content []byte, missing int, numbers ...protowire.Number) []byte {
	for _, number := range slices.Backward(numbers) {
		header := protowire.AppendTag(nil, number, protowire.BytesType)
		content = append(protowire.AppendVarint(header, uint64(len(content)+missing)), content...)
	}
	return content
}

func TestDatatypes(t *testing.T) {
	inputs := read(t, "datatypes").Inputs
	require.Len(t, inputs, int(tensor.BF16))
	for _, input := range inputs {
		require.Equal(t, input.Name, input.Datatype.String())
		back, _ := onnxfile.Datatype(onnxfile.ElementType(input.Datatype))
		require.Equal(t, input.Datatype, back)
	}
}

func TestShapesWithoutWeights(t *testing.T) {
	require.Equal(t, onnxfile.Model{
		Inputs: []tensor.Info{
			{Name: "fixed", Datatype: tensor.FP32, Shape: tensor.Shape{1, 3}},
			{Name: "open", Datatype: tensor.FP32, Shape: tensor.Shape{-1, -1, -1, 0, 4}},
			{Name: "scalar", Datatype: tensor.FP32, Shape: tensor.Shape{}},
			{Name: "any", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, AnyRank: true},
			{Name: "optional", Datatype: tensor.FP32, Shape: tensor.Shape{}, Optional: true},
		},
		Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{1}}},
		Defaults: []tensor.Info{
			{Name: "dense_weight", Datatype: tensor.FP32, Shape: tensor.Shape{1}, Optional: true},
			{Name: "sparse_weight", Datatype: tensor.FP32, Shape: tensor.Shape{1}, Optional: true},
		},
	}, read(t, "shapes"))
}

func TestExternalFiles(t *testing.T) {
	require.Equal(t, []string{"constant", "function", "sparse", "sub/branch", "sub/constant", "weights"},
		read(t, "external").ExternalFiles)
}

func TestZipMapBecomesATensor(t *testing.T) {
	require.Equal(t, []tensor.Info{
		{Name: "output_label", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}},
		{Name: "output_probability", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 3}},
	}, read(t, "sklearn_strings").Outputs)
	require.Equal(t, map[string][]int{"y": {1, 2, 0}}, read(t, "zipmap_identity").ZipMaps)
}

func TestExportsThatCannotBeServed(t *testing.T) {
	for name, want := range map[string]string{
		"complex_input":     `input "x" has ONNX element type 14`,
		"map_input":         `input "x" is a map`,
		"sparse_input":      `input "x" is a sparse tensor`,
		"untyped_input":     `input "x" has no tensor type`,
		"deep_input":        `input "x" has more than the limit of 32 dimensions`,
		"sequence_output":   `output "y" is a sequence, and only tensors`,
		"zipmap_repeated":   `options={"zipmap": False}`,
		"no_outputs":        "no outputs",
		"external_parent":   `"../weights", which is not a file inside the model's folder`,
		"external_absolute": `"/weights", which is not a file inside the model's folder`,
	} {
		_, err := onnxfile.Read(filepath.Join("testdata", name+".onnx"))
		require.ErrorContains(t, err, name+".onnx: ")
		require.ErrorContains(t, err, want)
	}
}

func TestOtherFiles(t *testing.T) {
	irVersion := []byte{8, 9}
	subgraphs := nested(nil, 0, append([]protowire.Number{7}, slices.Repeat([]protowire.Number{1, 5, 6}, 40)...)...)
	manyWeights := nested(bytes.Repeat(nested(nil, 0, 5), 1<<20+1), 0, 7)
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":      {nil, "not an ONNX file"},
		"zeros":      {make([]byte, 100), "not an ONNX file"},
		"page":       {[]byte("<!DOCTYPE html><html></html>"), "not an ONNX file"},
		"checkpoint": {[]byte("PK\x03\x04\x00\x00\x08\x08"), "not an ONNX file"},
		"cut short":  {fixture(t, "shapes")[:100], "cut short (at byte 2 of 100)"},
		"pointer":    {[]byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), "git lfs pull"},
		"deep":       {slices.Concat(irVersion, subgraphs), "nested more than 100 deep"},
		"many names": {slices.Concat(irVersion, manyWeights), "limit of 64 MiB"},
	} {
		_, err := onnxfile.Read(write(t, c.data))
		require.ErrorContains(t, err, c.want, name)
	}
	_, err := onnxfile.Read(filepath.Join(t.TempDir(), "missing.onnx"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestWeightsAreNotRead(t *testing.T) {
	const weights = 1 << 30
	output := append(nested([]byte("y"), 0, 1), nested([]byte{8, 1}, 0, 2, 1)...)
	graph := append(nested(output, 0, 12), nested(nil, weights, 5, 9)...)
	head := append([]byte{8, 9}, nested(graph, weights, 7)...)
	path := write(t, head)
	require.NoError(t, os.Truncate(path, int64(len(head)+weights))) // a hole, which takes no disk

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	model, err := onnxfile.Read(path)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Equal(t, "y", model.Outputs[0].Name)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"shapes", "external", "sklearn_strings", "zipmap_identity"} {
		f.Add(fixture(f, name))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := onnxfile.Read(write(t, data))
		require.Equal(t, err == nil, len(model.Outputs) > 0)
		for _, file := range model.ExternalFiles {
			require.True(t, filepath.IsLocal(file), file)
		}
		if checked := filepath.Join(t.TempDir(), "checked.onnx"); err == nil && onnxfile.CopyWithIndexChecks(write(t, data), checked) == nil {
			again, err := onnxfile.Read(checked)
			require.NoError(t, err)
			require.Equal(t, model, again)
		}
	})
}
