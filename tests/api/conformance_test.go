//go:build full

package api

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// conformanceGroup is how many models one mesh serves. The broker reserves memory for each.
const conformanceGroup = 64

type conformanceTensor struct {
	tensor.Tensor
	RTol, ATol float64
}

type conformanceCall struct{ Inputs, Outputs []conformanceTensor }

// binaryTensor is a tensor in the JSON part of a body with binary tensors.
type binaryTensor struct {
	Name       string          `json:"name"`
	Datatype   tensor.Datatype `json:"datatype"`
	Shape      tensor.Shape    `json:"shape"`
	Parameters struct {
		Size int `json:"binary_data_size"`
	} `json:"parameters"`
}

// TestONNXBackendModels serves each of the ONNX project's test models that ONNX Runtime's Python package gets right.
func TestONNXBackendModels(t *testing.T) {
	t.Parallel()
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"onnx==1.24.0", "onnxruntime==1.31.1"}}, slog.Default())
	require.NoError(t, err)
	cases := t.TempDir()
	export := exec.CommandContext(t.Context(), python, mesh.Path("tests/testdata/conformance/export.py"), cases)
	export.Stderr = t.Output()
	counts, err := export.Output()
	require.NoError(t, err)
	t.Logf("cases by verdict: %s", counts)
	models, err := filepath.Glob(filepath.Join(cases, "*.onnx"))
	require.NoError(t, err)
	// The exact number depends on the CPU and on the locales that are installed.
	require.Greater(t, len(models), 1400)

	for group := range slices.Chunk(models, conformanceGroup) {
		t.Run("from "+conformanceName(group[0]), func(t *testing.T) {
			dir := t.TempDir()
			for _, model := range group {
				folder := filepath.Join(dir, conformanceName(model))
				require.NoError(t, os.Mkdir(folder, 0o755))
				require.NoError(t, os.Rename(model, filepath.Join(folder, "model.onnx")))
			}
			m := mesh.Up(t, dir, "--sync", "interval")
			require.NotContains(t, m.Broker.Output(), "Not serving")
			for _, model := range group {
				t.Run(conformanceName(model), func(t *testing.T) { requireConformance(t, m.For(t), model) })
			}
		})
	}
}

func conformanceName(model string) string { return strings.TrimSuffix(filepath.Base(model), ".onnx") }

func requireConformance(t *testing.T, m *mesh.Mesh, model string) {
	text, err := os.ReadFile(strings.TrimSuffix(model, ".onnx") + ".json")
	require.NoError(t, err)
	var calls []conformanceCall
	require.NoError(t, json.Unmarshal(text, &calls))
	require.NotEmpty(t, calls)
	for _, call := range calls {
		outputs := inferBinary(t, m, conformanceName(model), call.Inputs)
		require.Len(t, outputs, len(call.Outputs))
		for i, want := range call.Outputs {
			got := outputs[i]
			require.Equal(t, fmt.Sprint(want.Name, want.Datatype, want.Shape), fmt.Sprint(got.Name, got.Datatype, got.Shape))
			require.NoError(t, got.Validate())
			if !want.Datatype.IsFloat() {
				require.Equal(t, string(want.Data), string(got.Data), want.Name)
				continue
			}
			values := got.Float64s()
			for j, expected := range want.Float64s() {
				near := !math.IsInf(expected, 0) && math.Abs(values[j]-expected) <= want.ATol+want.RTol*math.Abs(expected)
				require.True(t, near || values[j] == expected || math.IsNaN(values[j]) && math.IsNaN(expected),
					"element %d of %q is %v, expected %v", j, want.Name, values[j], expected)
			}
		}
	}
}

// inferBinary calls /v2 with binary tensors both ways.
func inferBinary(t *testing.T, m *mesh.Mesh, model string, inputs []conformanceTensor) (outputs []tensor.Tensor) {
	const lengthHeader = "Inference-Header-Content-Length"
	described, data := make([]binaryTensor, len(inputs)), []byte{}
	for i, input := range inputs {
		described[i] = binaryTensor{Name: input.Name, Datatype: input.Datatype, Shape: input.Shape}
		described[i].Parameters.Size, data = len(input.Data), append(data, input.Data...)
	}
	head, err := json.Marshal(map[string]any{"inputs": described, "parameters": map[string]bool{"binary_data_output": true}})
	require.NoError(t, err)
	answer := m.Post("/v2/models/"+model+"/infer", string(head)+string(data), lengthHeader, strconv.Itoa(len(head)))
	require.Equal(t, 200, answer.Status, answer.Body)
	length, err := strconv.Atoi(answer.Header.Get(lengthHeader))
	require.NoError(t, err)
	answer.Body, data = answer.Body[:length], []byte(answer.Body[length:])
	for _, output := range mesh.Decode[struct{ Outputs []binaryTensor }](t, answer).Outputs {
		outputs = append(outputs, tensor.Tensor{Name: output.Name, Datatype: output.Datatype, Shape: output.Shape, Data: data[:output.Parameters.Size]})
		data = data[output.Parameters.Size:]
	}
	require.Empty(t, data)
	return outputs
}
