package inputs_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/inputs"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func FuzzWords(f *testing.F) {
	for _, line := range []string{"text=a\nx=[1, 2]\nx=[3, 4]", `text=["a", "b"]`, `{"text": "a"}`, "txet=a", "x=1e99\n=", "a b"} {
		f.Add(line, false)
	}
	v := &spec.Version{Model: "m", Inputs: []tensor.Info{
		{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}},
		{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}, Optional: true},
	}}
	f.Fuzz(func(t *testing.T, line string, raw bool) {
		if strings.Contains(line, "@") || line == "-" {
			return // These would read the machine's files.
		}
		r := inputs.Reader{Warnings: io.Discard, MaxSize: 256, Raw: raw}
		call, err := r.Read(t.Context(), v, strings.Split(line, "\n"))
		if infer.HasCode(err, infer.Unsupported) || infertest.Refused(t, err) {
			return
		}
		for _, input := range call.Inputs {
			require.NoError(t, input.Validate())
		}
	})
}
