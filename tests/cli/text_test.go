package cli

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// textEncoder gives each token the vector [id, 1], and each row its batch's size and its own sum.
const textEncoder = `
import numpy as np

class Model:
    def predict(self, inputs):
        ids = inputs["input_ids"]
        return {"hidden": np.stack([ids, np.ones_like(ids)], axis=-1), "rows": [len(ids)] * len(ids), "sum": ids.sum(axis=1)}
`

const textEncoderSignature = `
inputs: [{name: input_ids, datatype: INT64, shape: [-1, -1]}]
outputs:
  - {name: hidden, datatype: FP32, shape: [-1, -1, 2]}
  - {name: rows, datatype: INT64, shape: [-1]}
  - {name: sum, datatype: INT64, shape: [-1]}
`

func textCallTogether(m *mesh.Mesh, model string, bodies []string) []mesh.Answer {
	answers := make([]mesh.Answer, len(bodies))
	var callers sync.WaitGroup
	for i, body := range bodies {
		callers.Go(func() { answers[i] = m.Predict(model, body) })
	}
	callers.Wait()
	return answers
}

func TestTextPadding(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"encoder/model.py":   textEncoder,
		"encoder/model.yaml": textEncoderSignature + "batch: {max_rows: 3, max_wait: 50s, pad: {input_ids: 100}, trim: {hidden: [1]}}",
	}))
	ids := func(length int) string { return `{"input_ids": [[` + strings.Repeat("7,", length-1) + `7]]}` }
	call := func(lengths ...int) (rows, sums []int) {
		var bodies []string
		for _, length := range lengths {
			bodies = append(bodies, ids(length))
		}
		for i, answer := range textCallTogether(m, "encoder", bodies) {
			hidden := mesh.Output[[][][]int](t, answer, "hidden")[0]
			require.Len(t, hidden, lengths[i], "the output is cut back")
			require.Equal(t, []int{7, 1}, hidden[len(hidden)-1])
			rows, sums = append(rows, mesh.Output[[]int](t, answer, "rows")...), append(sums, mesh.Output[[]int](t, answer, "sum")...)
		}
		return rows, sums
	}

	rows, sums := call(1, 3, 2)
	require.Equal(t, []int{3, 3, 3}, rows, "near lengths share a batch")
	require.Equal(t, []int{207, 21, 114}, sums, "the model sees the fill value")
	rows, _ = call(2, 200, 3)
	require.Equal(t, []int{2, 1, 2}, rows, "a far length runs apart")
}

func TestTextPipeline(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"tokens/model.yaml":     "op: tokenize\ninstances: 1",
		"tokens/tokenizer.json": mesh.Read(t, "services/preprocess/internal/tokenize/testdata/wordpiece.json"),
		"encoder/model.py":      textEncoder,
		"encoder/model.yaml":    textEncoderSignature + "batch: {max_wait: 20ms, pad: {input_ids: 0}, trim: {hidden: [1]}}",
		"mean/model.yaml":       "op: pool\nwith: {mode: mean, normalize: false}",
		"embed/model.yaml": `
inputs: [{name: text, datatype: BYTES, shape: [-1]}]
steps:
  tokens:  {model: tokens, inputs: {text: text}}
  encoder: {model: encoder, inputs: {input_ids: tokens.input_ids}}
  mean:    {model: mean, inputs: {hidden: encoder.hidden, attention_mask: tokens.attention_mask}}
outputs: [{name: embedding, from: mean.embedding}]
`}))
	var bodies []string
	for n := range 12 {
		bodies = append(bodies, fmt.Sprintf(`{"text": [%q]}`, strings.Repeat("the dog é 犬 ", n)))
	}
	for i, answer := range textCallTogether(m, "embed", bodies) {
		ids := mesh.Output[[][]float64](t, m.Predict("tokens", bodies[i]), "input_ids")[0]
		mean := 0.0
		for _, id := range ids {
			mean += id / float64(len(ids))
		}
		require.InDeltaSlice(t, []float64{mean, 1}, mesh.Output[[][]float64](t, answer, "embedding")[0], 1e-3, bodies[i])
	}
}
