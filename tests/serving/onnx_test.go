package serving

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestALargeONNXModelAnswersEachOfManyLengths(t *testing.T) {
	t.Parallel()
	const callers = 48
	table := make([]float32, spec.LargeWeights/4)
	for i := range table {
		table[i] = float32(2 * i)
	}
	g := onnxtest.New()
	doubled := g.Op("Gather", tensor.New("", tensor.Shape{len(table)}, table), g.Input("x", tensor.Int64, "n", "length"))
	g.Output("y", doubled, tensor.FP32, "n", "length")
	m := mesh.Up(t, mesh.Folder(t, map[string]string{"double/model.onnx": g.File(), "double/model.yaml": "batch: {pad: {x: 0}}"}))

	answers := make([]<-chan mesh.Answer, callers)
	for i := range answers {
		row, err := json.Marshal(slices.Repeat([]int{i}, 1+5*i))
		require.NoError(t, err)
		answers[i] = m.Send("double", fmt.Sprintf(`{"x": [%s]}`, row))
	}
	for i, answer := range answers {
		require.Equal(t, [][]float64{slices.Repeat([]float64{float64(2 * i)}, 1+5*i)}, mesh.Output[[][]float64](t, <-answer, "y"))
	}
	mesh.RequireError(t, m.Predict("double", fmt.Sprintf(`{"x": [[%d]]}`, len(table))), 400, "invalid_input", "out of")
}

func TestAnONNXInputWithADefaultMayBeGivenOrLeftOut(t *testing.T) {
	t.Parallel()
	scaled := func(factor tensor.Shape, dims ...any) string {
		g := onnxtest.New()
		product := g.Op("Mul", g.Input("x", tensor.FP32, "n", 2), g.Default("k", tensor.New("", factor, []float32{2}), dims...))
		return g.Output("y", product, tensor.FP32, "n", 2).File()
	}
	const k = `input {name: "k" data_type: TYPE_FP32 dims: 1 optional: true} `
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"whole/1/model.onnx":  scaled(tensor.Shape{1}, 1),
		"whole/config.pbtxt":  k + `input {name: "x" data_type: TYPE_FP32 dims: [-1, 2]} output {name: "y" data_type: TYPE_FP32 dims: [-1, 2]}`,
		"merged/1/model.onnx": scaled(tensor.Shape{1, 1}, "n", 1),
		"merged/config.pbtxt": k + "max_batch_size: 4 dynamic_batching {max_queue_delay_microseconds: 50000}",
		"named/model.onnx":    scaled(tensor.Shape{1, 1}, "n", 1),
		"named/model.yaml":    "inputs: [{name: k}]",
		"hidden/model.onnx":   scaled(tensor.Shape{1}, 1),
		"hidden/model.yaml":   "",
	}))
	for model, factor := range map[string]string{"whole": "[%d]", "merged": "[[%d]]", "named": "[[%d]]"} {
		var given, leftOut [6]<-chan mesh.Answer
		for i := range given {
			given[i] = m.Send(model, fmt.Sprintf(`{"x": [[1, 3]], "k": `+factor+`}`, i))
			leftOut[i] = m.Send(model, fmt.Sprintf(`{"x": [[%d, 5]]}`, i))
		}
		for i := range given {
			require.Equal(t, [][]int{{i, 3 * i}}, mesh.Output[[][]int](t, <-given[i], "y"))
			require.Equal(t, [][]int{{2 * i, 10}}, mesh.Output[[][]int](t, <-leftOut[i], "y"))
		}
	}
	require.NotRegexp(t, "one by one|other callers", m.Broker.Output(), "no batching is in doubt")
	mesh.RequireError(t, m.Predict("hidden", `{"x": [[1, 3]], "k": [3]}`), 400, "invalid_input", `"k"`)
}
