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
