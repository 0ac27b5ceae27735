package triton

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzPython checks that a model which hands its config back unchanged keeps its tensors.
func FuzzPython(f *testing.F) {
	f.Add(`max_batch_size: 2 input {name: "é\"" data_type: 11 dims: [-1, 2] optional: true} dynamic_batching {priority_queue_policy {key: 1 value {}}}`)
	f.Add(`sequence_batching {oldest {} control_input {control {fp32_false_true: [0, 1.5]}}} model_warmup {inputs {key: "x" value {zero_data: true}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse(text, func(string, string) Backend { return Backend{Name: Python, Files: []string{"model.py"}, Streams: true} })
		if err != nil {
			return
		}
		config, err := c.JSON("m")
		if err != nil {
			require.IsType(t, &Error{}, err)
			return
		}
		require.True(t, json.Valid(config))
		completed, err := c.Complete(config)
		require.NoError(t, err)
		require.Len(t, completed.Inputs, len(c.Inputs))
		require.Equal(t, c.MaxBatchSize, completed.MaxBatchSize)
	})
}
