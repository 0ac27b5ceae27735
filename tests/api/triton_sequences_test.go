package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const runningConfig = `max_batch_size: 4 instance_group {kind: KIND_CPU count: 2}
input {name: "x" data_type: TYPE_FP32 dims: 1}
output [{name: "y" data_type: TYPE_FP32 dims: 1}, {name: "flags" data_type: TYPE_FP32 dims: [3, 1] reshape {shape: 3}}, {name: "who" data_type: TYPE_INT64 dims: 1}]
sequence_batching {
  max_sequence_idle_microseconds: 600000000
  control_input [
    {name: "start" control {kind: CONTROL_SEQUENCE_START int32_false_true: [-3, 5]}},
    {name: "end" control {kind: CONTROL_SEQUENCE_END bool_false_true: [false, true]}},
    {name: "ready" control {kind: CONTROL_SEQUENCE_READY fp32_false_true: [0, 0.5]}},
    {name: "id" control {kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT64}}]
  state {input_name: "past" output_name: "history" data_type: TYPE_FP32 dims: -1 initial_state {data_type: TYPE_FP32 dims: 2 data_file: "two" name: "first"}}
}`

// wordsConfig is for a file whose dimension 0 is fixed at 1. It lists no tensors, so the state is served too.
const wordsConfig = `max_batch_size: 1 instance_group {kind: KIND_CPU count: 1}
sequence_batching {
  max_sequence_idle_microseconds: 600000000
  control_input {name: "id" control {kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_STRING}}
  state {input_name: "past" output_name: "all" data_type: TYPE_STRING dims: -1}
}`

// inSequence sends one input. place may have "start" and "end".
func inSequence(m *mesh.Mesh, model, id, place, input string) mesh.Answer {
	return m.Post("/v2/models/"+model+"/infer", fmt.Sprintf(`{"inputs": [%s], "parameters": {"sequence_id": %s, "sequence_start": %t, "sequence_end": %t}}`,
		input, id, strings.Contains(place, "start"), strings.Contains(place, "end")))
}

func rowOf(name, datatype string, values ...any) string {
	data, _ := json.Marshal(values) // Numbers and strings always encode.
	return fmt.Sprintf(`{"name": %q, "datatype": %q, "shape": [1, %d], "data": %s}`, name, datatype, len(values), data)
}

func testONNXSequences(t *testing.T, m *mesh.Mesh) {
	running := mesh.Read(t, "shared/runtime/onnx/testdata/running.onnx")
	m.Push(mesh.Folder(t, map[string]string{
		"running/config.pbtxt": runningConfig, "running/1/model.onnx": running,
		"running/initial_state/two": string(tensor.New("", tensor.Shape{2}, []float32{0.25, -0.5}).Data),
		"words/config.pbtxt":        wordsConfig, "words/1/model.onnx": mesh.Read(t, "shared/runtime/onnx/testdata/words.onnx"),
		"stateless/model.onnx": running,
	}))

	require.Contains(t, m.Get("/v2/models/running/config").Body, `"max_batch_size":4`)

	// Each answer must be what ONNX Runtime gives when it is handed the whole past.
	pasts := map[int][]any{}
	step := func(id int, x float64, place string) {
		t.Helper()
		start, end := -3, strings.Contains(place, "end")
		if strings.Contains(place, "start") {
			start, pasts[id] = 5, []any{0.25, -0.5}
		}
		want := repositoryOutputs(t, m.Post("/v2/models/stateless/infer", `{"inputs": [`+strings.Join([]string{
			rowOf("x", "FP32", x), rowOf("start", "INT32", start), rowOf("end", "BOOL", end), rowOf("ready", "FP32", 0.5),
			rowOf("id", "INT64", id), rowOf("past", "FP32", pasts[id]...),
		}, ",")+"]}"))[:3]
		want[1].Shape, pasts[id] = []int{1, 3, 1}, append(pasts[id], x)
		require.Equal(t, want, repositoryOutputs(t, inSequence(m, "running", fmt.Sprint(id), place, rowOf("x", "FP32", x))))
	}
	for _, place := range []string{"start", "", "start", "", ""} {
		for id := 1; id <= 6; id++ {
			step(id, float64(id+len(pasts[id]))/64, place)
		}
	}
	one := rowOf("x", "FP32", 1)
	mesh.RequireError(t, inSequence(m, "running", "1", "", `{"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [1, 2]}`), 400, "invalid_input", "one row")
	mesh.RequireError(t, inSequence(m, "running", "1", "", one+","+rowOf("past", "FP32", 1)), 400, "invalid_input", `"past"`)
	step(1, 0.125, "end")
	mesh.RequireError(t, inSequence(m, "running", "1", "", one), 409, "sequence_lost", "not open")
	step(1, 0.125, "start end")
	require.Contains(t, inSequence(m, "running", "9223372036854775807", "start end", one).Body, "[9223372036854775807]")
	for _, id := range []string{"9223372036854775808", "-1", `"text"`} {
		mesh.RequireError(t, inSequence(m, "running", id, "start", one), 400, "invalid_input", "from 1 to 9223372036854775807")
	}

	require.Contains(t, inSequence(m, "words", `"k"`, "start", rowOf("word", "BYTES", "a")).Body, `["","k","a"]`)
	require.Contains(t, inSequence(m, "words", `"k"`, "end", rowOf("word", "BYTES", "b")).Body, `["","k","a","k","b"]`)
}
