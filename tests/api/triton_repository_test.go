package api

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

// tritonRepository puts model files beside the configs in testdata.
func tritonRepository(t *testing.T) string {
	logistic := mesh.Read(t, "examples/digits/logistic/model.onnx")
	dir := mesh.Folder(t, map[string]string{
		"scale/1/model.onnx":              mesh.Read(t, "tests/testdata/models/double/model.onnx"),
		"classifier/1/logistic.onnx":      "damaged, but too old to be served",
		"classifier/2/logistic.onnx":      logistic,
		"classifier/3/logistic.onnx":      mesh.Read(t, "examples/digits/mlp/model.onnx"),
		"lookup/1/model.onnx":             mesh.Read(t, "tests/testdata/models/lookup/model.onnx"),
		"triple/1/model.onnx/model.onnx":  mesh.Read(t, "tests/testdata/models/external/model.onnx"),
		"triple/1/model.onnx/weights.bin": mesh.Read(t, "tests/testdata/models/external/weights.bin"),
		"count/1/model.onnx":              mesh.Read(t, "shared/runtime/onnx/testdata/count.onnx"),
		"halves/1/model.onnx":             mesh.Read(t, "shared/runtime/onnx/testdata/halves.onnx"),
		"bare/1/model.onnx":               logistic,
		"resnet_trt/1/model.plan":         "an engine",
		"tokenizer/1/model.py":            "import triton_python_backend_utils as pb_utils\n",
	})
	require.NoError(t, os.CopyFS(dir, os.DirFS(mesh.Path("tests/testdata/triton"))))
	return dir
}

type repositoryTensor struct {
	Name  string
	Shape []int
	Data  []float64
}

// inferOne sends one input through /v2. Shape and data are JSON.
func inferOne(m *mesh.Mesh, model, input, datatype, shape, data string) mesh.Answer {
	return m.Post("/v2/models/"+model+"/infer",
		fmt.Sprintf(`{"inputs": [{"name": %q, "datatype": %q, "shape": %s, "data": %s}]}`, input, datatype, shape, data))
}

func repositoryOutputs(t *testing.T, answer mesh.Answer) []repositoryTensor {
	t.Helper()
	return mesh.Decode[struct{ Outputs []repositoryTensor }](t, answer).Outputs
}

func TestTritonRepository(t *testing.T) {
	t.Parallel()
	dir := tritonRepository(t)
	m := mesh.Up(t, dir)
	var digits []struct {
		Pixels []float64
		Digit  float64
	}
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "examples/digits/held_out.json")), &digits))
	images := func(rows int, white float64) string {
		var values []string
		for _, digit := range digits[:rows] {
			for _, pixel := range digit.Pixels {
				values = append(values, fmt.Sprint(pixel/255*white))
			}
		}
		return "[" + strings.Join(values, ",") + "]"
	}

	fixture.ShareMesh(t, m, "an ensemble maps its tensors and pins a version", func(t *testing.T, m *mesh.Mesh) {
		got := repositoryOutputs(t, inferOne(m, "digits", "IMAGE", "FP32", "[2, 1, 8, 8]", images(2, 0.5)))
		direct := repositoryOutputs(t, inferOne(m, "classifier/versions/2", "x", "FP32", "[2, 1, 8, 8]", images(2, 1)))
		require.Equal(t, []repositoryTensor{
			{"SCORES", []int{2, 10}, direct[0].Data},
			{"DIGIT", []int{2, 1}, []float64{digits[0].Digit, digits[1].Digit}},
		}, got)
		require.NotEqual(t, direct, repositoryOutputs(t, inferOne(m, "classifier", "x", "FP32", "[2, 1, 8, 8]", images(2, 1))))
	})

	fixture.ShareMesh(t, m, "labels reach an ensemble's classification", func(t *testing.T, m *mesh.Mesh) {
		answer := m.Post("/v2/models/digits/infer", `{"outputs": [{"name": "SCORES", "parameters": {"classification": 1}}],
			"inputs": [{"name": "IMAGE", "datatype": "FP32", "shape": [1, 1, 8, 8], "data": `+images(1, 0.5)+`}]}`)
		require.Regexp(t, `"[0-9.]+:7:seven"`, answer.Body)
	})

	fixture.ShareMesh(t, m, "tritonclient gets the config back, and labels", func(t *testing.T, m *mesh.Mesh) {
		require.Contains(t, pyclient.Run(t, clientScript("triton_repository.py"), strings.TrimPrefix(m.HTTP, "http://"), m.GRPC, images(1, 1)), "passed")
		mesh.RequireError(t, m.Post("/v2/models/classifier/versions/1/infer", "{}"), 404, "not_found", "Request for unknown model")
	})

	fixture.ShareMesh(t, m, "ONNX models with control inputs and state", testONNXSequences)

	fixture.ShareMesh(t, m, "a push leaves out what a replica cannot load", func(t *testing.T, m *mesh.Mesh) {
		good, bad := mesh.Read(t, "tests/testdata/models/double/model.onnx"), mesh.Read(t, "shared/runtime/onnx/testdata/unknown_op.onnx")
		files := map[string]string{"good/config.pbtxt": "", "good/1/model.onnx": good, "bad/1/model.onnx": bad,
			"outer/config.pbtxt": `platform: "ensemble" input {name: "IN" data_type: TYPE_FP32 dims: 1} output {name: "OUT" data_type: TYPE_FP32 dims: 1}
				ensemble_scheduling {step {model_name: "bad" input_map {key: "x" value: "IN"} output_map {key: "y" value: "OUT"}}}`}
		more := mesh.Folder(t, files)
		pushed := m.Push(more)
		require.Regexp(t, `model bad is left out: .*failed to load on`, pushed)
		require.Regexp(t, `model outer is left out: the ensemble needs model .*bad`, pushed)
		require.Contains(t, pushed, "good (version 1): pushed; serving on 1 replica")
		require.NotContains(t, pushed, "bad (version")
		mesh.RequireError(t, m.Get("/v2/models/outer"), 404, "not_found", "outer")

		again, exitCode := m.Run("push", more)
		require.Equal(t, 1, exitCode, "nothing else was left to push")
		require.Contains(t, again, "nothing was changed")
	})

	fixture.ShareMesh(t, m, "an ensemble reshapes, and adds or removes a leading 1", func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, []repositoryTensor{{"SUM", []int{1, 1}, []float64{30}}, {"TRIPLED", []int{4}, []float64{3, 6, 9, 12}}},
			repositoryOutputs(t, m.Post("/v2/models/mixed/infer", `{"inputs": [
				{"name": "INDEX", "datatype": "INT64", "shape": [1], "data": [2]},
				{"name": "SQUARE", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]}]}`)))
	})

	fixture.ShareMesh(t, m, "metadata has the config's shapes and the policy's versions", func(t *testing.T, m *mesh.Mesh) {
		type metadata struct {
			Versions []string
			Outputs  []repositoryTensor
		}
		require.Equal(t, metadata{[]string{"2", "3"}, []repositoryTensor{{"probabilities", []int{-1, 10}, nil}, {"label", []int{-1, 1}, nil}}},
			mesh.Decode[metadata](t, m.Get("/v2/models/classifier")))
	})

	fixture.ShareMesh(t, m, "tensors are reshaped and completed", func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, []repositoryTensor{{"value", []int{6, 1}, []float64{30, 10, 20, 20, 10, 30}}},
			repositoryOutputs(t, inferOne(m, "lookup", "index", "INT64", "[6, 1]", "[2, 0, 1, 1, 0, 2]")))
		require.Equal(t, []repositoryTensor{{"y", []int{1, 2, 2}, []float64{3, 6, 9, 12}}},
			repositoryOutputs(t, inferOne(m, "triple", "x", "FP32", "[1, 4]", "[1, 2, 3, 4]")))
		require.Equal(t, []repositoryTensor{{"y", []int{1}, []float64{5}}}, repositoryOutputs(t, inferOne(m, "count", "steps", "INT64", "[1]", "[5]")))
		require.Equal(t, repositoryTensor{"label", []int{1, 1}, []float64{digits[0].Digit}},
			repositoryOutputs(t, inferOne(m, "bare", "x", "FP32", "[1, 1, 8, 8]", images(1, 1)))[0])
		mesh.RequireError(t, inferOne(m, "scale", "x", "FP32", "[1, 64]", images(1, 1)), 400, "invalid_input", "[-1, 1, 8, 8]")
	})

	fixture.ShareMesh(t, m, "each command names what is ignored and left out", func(t *testing.T, m *mesh.Mesh) {
		checked, exitCode := mesh.Run(t, "check", dir)
		require.Equal(t, 1, exitCode)
		require.Contains(t, checked, "digits version 1 (ensemble): IMAGE FP32 [-1, 1, 8, 8] -> SCORES FP32 [-1, 10], DIGIT INT64 [-1, 1]")
		pushed := m.Push(dir)
		require.Contains(t, pushed, "classifier (version 2, 3): unchanged")
		for _, output := range []string{m.Broker.Output(), checked, pushed} {
			require.Equal(t, 1, strings.Count(output, "preferred_batch_size"), output)
			require.Contains(t, output, "ignored: dynamic_batching.preferred_batch_size in classifier, lookup;")
			require.Regexp(t, `model resnet_trt .*left out: .*config.pbtxt:2: .*tensorrt.* backend is not supported`, output)
			require.Regexp(t, `model tokenizer .*left out: .*has no inputs and no outputs`, output)
			require.Regexp(t, `model encode .*left out: .*needs model .*tokenizer`, output)
		}
		mesh.RequireError(t, m.Get("/v2/models/resnet_trt"), 404, "not_found", "resnet_trt")
	})
}
