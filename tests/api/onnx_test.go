package api

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestONNXThroughTheMesh(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{
		"echo/model.onnx":     mesh.Read(t, "shared/runtime/onnx/testdata/echo.onnx"),
		"logistic/model.onnx": mesh.Read(t, "examples/digits/logistic/model.onnx"),
	})
	fixture.AddONNX(t, dir, "single", "external", "noop")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	m.Start("model", "echo", "logistic", "single", "external")

	fixture.ShareMesh(t, m, "every datatype comes back unchanged", func(t *testing.T, m *mesh.Mesh) {
		inputs := map[string]json.RawMessage{}
		for _, info := range mesh.Decode[struct{ Inputs []tensor.Info }](t, m.Get("/v2/models/echo")).Inputs {
			switch {
			case info.Datatype == tensor.Bool:
				inputs[info.Name] = []byte(`[true,false]`)
			case info.Datatype == tensor.Bytes:
				inputs[info.Name] = []byte(`["é",""]`)
			case info.Datatype.IsFloat():
				inputs[info.Name] = []byte(`[0.5,-3]`)
			default:
				inputs[info.Name] = []byte(`[0,127]`)
			}
		}
		require.Len(t, inputs, 14)
		body, err := json.Marshal(inputs)
		require.NoError(t, err)
		answer := m.Predict("echo", string(body))
		for name, values := range inputs {
			require.Equal(t, string(values), string(mesh.Output[json.RawMessage](t, answer, "out"+name[len("in"):])), name)
		}
	})

	fixture.ShareMesh(t, m, "a fixed batch of 1 and external weights work", func(t *testing.T, m *mesh.Mesh) {
		fixture.RequireRow(t, m.Predict("single", `{"x": [1, 2, 3, 4]}`), 2, 4, 6, 8)
		mesh.RequireError(t, m.Predict("single", `{"x": [[1, 2, 3, 4], [1, 2, 3, 4]]}`), 400, "invalid_input", "[1, 4]")
		fixture.RequireRow(t, m.Predict("external", `{"x": [1, 2, 3, 4]}`), 3, 6, 9, 12)
	})

	fixture.ShareMesh(t, m, "a scikit-learn classifier gives labels and probabilities", func(t *testing.T, m *mesh.Mesh) {
		body, err := json.Marshal(map[string][2][1][8][8]float32{"x": {}})
		require.NoError(t, err)
		answer := m.Predict("logistic", string(body))
		labels, probabilities := mesh.Output[[]int](t, answer, "label"), mesh.Output[[][]float64](t, answer, "probabilities")
		require.Len(t, labels, 2)
		require.Len(t, probabilities[1], 10)
		require.Greater(t, probabilities[1][labels[1]], 0.1)
	})

	fixture.ShareMesh(t, m, "a replica without the library says what to set", func(t *testing.T, m *mesh.Mesh) {
		m.Start("JETINFER_ONNXRUNTIME="+filepath.Join(t.TempDir(), "missing"), "model", "noop").Await(`set JETINFER_ONNXRUNTIME`)
		mesh.Until(t, "the gateway knows", func() bool { return strings.Contains(m.Get("/api/replicas").Body, "set JETINFER_ONNXRUNTIME") })
	})
}
