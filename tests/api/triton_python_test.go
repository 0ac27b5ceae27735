package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

const tritonPythonData = "tests/testdata/tritonpython/"

func tritonPythonModels(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(mesh.Path(tritonPythonData+"models"))))
	return dir
}

// askTriton returns the outputs and statuses that a server gives for the requests of ask.py.
func askTriton(t *testing.T, http, grpc string) string {
	return pyclient.Run(t, mesh.Path(tritonPythonData+"ask.py"), strings.TrimPrefix(http, "http://"), grpc)
}

func requireSameAnswers(t *testing.T, want, got string) {
	t.Helper()
	var wanted, given map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(want), &wanted))
	require.NoError(t, json.Unmarshal([]byte(got), &given), got)
	require.Equal(t, slices.Sorted(maps.Keys(wanted)), slices.Sorted(maps.Keys(given)))
	for name, answer := range wanted {
		assert.JSONEq(t, string(answer), string(given[name]), name)
	}
}

func TestTritonPython(t *testing.T) {
	t.Parallel()
	dir := tritonPythonModels(t)
	m := mesh.Up(t, dir, "--watch")

	t.Run("it answers as Triton did", func(t *testing.T) {
		requireSameAnswers(t, mesh.Read(t, tritonPythonData+"expected.json"), askTriton(t, m.HTTP, m.GRPC))
		require.Regexp(t, `WARN.*echo is initialized`, m.Broker.Output())
		mesh.Until(t, "the model's counter is exported", func() bool {
			return strings.Contains(m.Get("/metrics").Body, `echo_texts_total{model="echo",replica=`)
		})
	})

	t.Run("a model's iterator ends at an error, where Triton's hangs", func(t *testing.T) {
		require.Equal(t, []string{`[{"i": "[0]"}, "an error"]`}, mesh.Output[[]string](t, m.Predict("caller", `{"text": ["broken"]}`), "upper"))
	})

	t.Run("awaiting an iterator does not block the loop", func(t *testing.T) {
		require.Contains(t, mesh.Output[[]string](t, m.Predict("caller", `{"text": ["patience"]}`), "upper")[0], `[false, {"upper"`)
	})

	t.Run("a response's parameters reach the model that called", func(t *testing.T) {
		const echoed = `{"n": 7, "text": "<zwölf>", "flag": true}, `
		require.JSONEq(t, "["+echoed+echoed+`{}, {"left": 3}, {"left": 2}, {"left": 1}, {"left": 0}]`,
			mesh.Output[[]string](t, m.Predict("caller", `{"text": ["parameters"]}`), "upper")[0])
	})

	t.Run("a task", func(t *testing.T) {
		task := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/echo/tasks", `{"text": ["a"]}`))
		require.Equal(t, []string{"Aé!"}, mesh.Output[[]string](t, m.Get("/api/tasks/"+task.ID+"/result?wait=30s"), "upper"))
	})

	t.Run("a bulk job, in which a row fails alone", func(t *testing.T) {
		files := mesh.Folder(t, map[string]string{"in.jsonl": `{"text": ["a"]}` + "\n" + `{"text": ["error NOT_FOUND"]}` + "\n" + `{"text": ["b"]}` + "\n"})
		output, _ := m.Run("batch", "echo", filepath.Join(files, "in.jsonl"), "--out", filepath.Join(files, "out.jsonl"))
		rows, err := os.ReadFile(filepath.Join(files, "out.jsonl"))
		require.NoError(t, err, output)
		require.Regexp(t, `Aé!.*\n.*as asked.*\n.*Bé!`, string(rows))
	})

	t.Run("a neighbouring file is watched", func(t *testing.T) {
		mesh.Write(t, dir, map[string]string{"echo/1/shout.py": "def shout(text, suffix):\n    return 'edited'\n"})
		mesh.Until(t, "the edit is served", func() bool { return strings.Contains(m.Predict("echo", `{"text": ["a"]}`).Body, "edited") })
	})

	fixture.ShareMesh(t, m, "a missing import says where its package goes", func(t *testing.T, m *mesh.Mesh) {
		output, exitCode := m.Run("push", mesh.Folder(t, map[string]string{
			"needy/1/model.py": "import absent_library\nclass TritonPythonModel:\n    def auto_complete_config(config): ...\n",
		}))
		require.Equal(t, 1, exitCode)
		require.Contains(t, output, "No module named 'absent_library'; list its package in a requirements.txt")
	})

	fixture.ShareMesh(t, m, "an ensemble checks all outputs but a Triton Python model's", func(t *testing.T, m *mesh.Mesh) {
		tensors := func(in, out int) string {
			return fmt.Sprintf(`input {name: "x" data_type: TYPE_FP32 dims: %d} output {name: "y" data_type: TYPE_FP32 dims: %d} `, in, out)
		}
		step := func(model, from, to string) string {
			return fmt.Sprintf(`step {model_name: %q input_map {key: "x" value: %q} output_map {key: "y" value: %q}} `, model, from, to)
		}
		ensemble := func(steps string) string {
			return `platform: "ensemble" ` + tensors(-1, 2) + "ensemble_scheduling {" + steps + "}"
		}
		m.Push(mesh.Folder(t, map[string]string{
			"loose/config.pbtxt": `backend: "python" ` + tensors(-1, 2),
			"loose/1/model.py": "import triton_python_backend_utils as pb\nclass TritonPythonModel:\n    def execute(self, requests):\n" +
				"        return [pb.InferenceResponse([pb.Tensor('y', requests[0].inputs()[0].as_numpy())], parameters={'n': 1})]\n",
			"free/config.pbtxt": tensors(-1, -1), "free/model.yaml": "extends: config.pbtxt\nruntime: python",
			"free/1/model.py":      "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x']}\n",
			"passing/config.pbtxt": ensemble(step("loose", "x", "y")), "checking/config.pbtxt": ensemble(step("free", "x", "y")),
		}))
		three := func(model string) mesh.Answer { return inferOne(m, model, "x", "FP32", "[3]", "[1, 2, 3]") }
		require.Contains(t, three("loose").Body, `"parameters":{"n":1}`)
		require.Equal(t, []repositoryTensor{{"y", []int{3}, []float64{1, 2, 3}}}, repositoryOutputs(t, three("passing")))
		mesh.RequireError(t, three("checking"), 500, "model_failed", `output "y"`)
	})

	fixture.ShareMesh(t, m, "a class Model has reshape too", func(t *testing.T, m *mesh.Mesh) {
		m.Push(mesh.Folder(t, map[string]string{
			"flat/config.pbtxt": `max_batch_size: 8 input {name: "x" data_type: TYPE_FP32 dims: 1 reshape {shape: []}} output {name: "y" data_type: TYPE_FP32 dims: 1}`,
			"flat/model.yaml":   "extends: config.pbtxt\nruntime: python",
			"flat/1/model.py":   "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x'][:, None] * 2}\n",
		}))
		require.Equal(t, []repositoryTensor{{"y", []int{2, 1}, []float64{2, 6}}}, repositoryOutputs(t, inferOne(m, "flat", "x", "FP32", "[2, 1]", "[1, 3]")))
	})
}
