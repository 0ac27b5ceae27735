package client

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// Whatever a server answers, reading an output gives an error or a value, and keeps its rows.
func FuzzOutput(f *testing.F) {
	for _, text := range []string{`[[1.5, null], [2, 3]]`, `["a", {"b64": "/w=="}]`, `[true]`, `18446744073709551615`, `[[], [[]]]`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var output json.RawMessage
		if json.Unmarshal(text, &output) != nil {
			return
		}
		result := Result{outputs: map[string]json.RawMessage{"y": output}}
		var floats [][]float32
		var natural any
		for _, target := range []any{&floats, &natural, new([2]*string), new([][]byte), new(uint64), new([]bool)} {
			if err := result.Output("y", target); err != nil {
				require.ErrorContains(t, err, `output "y"`)
			} else if rows, ok := natural.([]any); ok && target == &natural && floats != nil {
				require.Len(t, floats, len(rows))
			}
		}
	})
}
