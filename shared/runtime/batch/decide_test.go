package batch_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

// decide returns the batching for a graph, and the log.
func decide(t *testing.T, g *onnxtest.Graph, v spec.Version, model runner) (*spec.Batch, string) {
	dir := t.TempDir()
	file, err := onnxfile.Read(g.Save(t, dir))
	require.NoError(t, err)
	v.Runtime, v.Entry, v.Inputs, v.Outputs = spec.RuntimeONNX, "model.onnx", file.Inputs, file.Outputs
	var log bytes.Buffer
	merge := batch.Decide(t.Context(), &v, dir, model, slog.New(slog.NewTextHandler(&log, nil)))
	return merge, log.String()
}

func TestMergingUnaskedNeedsTheGraphAndTheProbe(t *testing.T) {
	graph := func(operator string) *onnxtest.Graph {
		g := onnxtest.New()
		return g.Output("y", g.Op(operator, g.Input("x", tensor.FP32, "n", 4)), tensor.FP32, "n", 4)
	}
	unasked, declared := &spec.Batch{MaxRows: 8, Probe: true}, &spec.Batch{MaxRows: 8}
	merge, log := decide(t, graph("Relu"), spec.Version{Batch: unasked}, echo)
	require.Equal(t, unasked, merge)
	require.Empty(t, log)

	merge, _ = decide(t, graph("Relu"), spec.Version{Batch: unasked}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if b.Inputs[0].Rows() > 1 {
			clear(b.Inputs[0].Data)
		}
		return echo(ctx, b)
	})
	require.Nil(t, merge, "the probe still counts")

	for _, test := range []struct {
		v    spec.Version
		want *spec.Batch
	}{
		{spec.Version{Batch: unasked}, nil},
		{spec.Version{Batch: declared}, declared},
		{spec.Version{Batch: declared, Triton: &spec.Triton{MaxBatchSize: 8}}, nil},
		{spec.Version{Batch: declared, Triton: &spec.Triton{MaxBatchSize: 8, Merges: true}}, declared},
	} {
		merge, log = decide(t, graph("DynamicQuantizeLinear"), test.v, echo)
		require.Equal(t, test.want, merge)
		require.Contains(t, log, "operator DynamicQuantizeLinear")
	}
}

func TestLengthsComeFromNamesOrFromTrim(t *testing.T) {
	for _, test := range []struct {
		input, output  []any
		declared, want map[string][]int
	}{
		{[]any{"n", "length"}, []any{"n", "length", 4, "length"}, nil, map[string][]int{"y": {1, 3}}},
		{[]any{"n", "length"}, []any{"n", 4}, nil, map[string][]int{"y": nil}},
		{[]any{"n", "length", "width"}, []any{"n", "width"}, nil, map[string][]int{"y": nil}},
		{[]any{"n", "length"}, []any{"n", "half"}, nil, nil},
		{[]any{"n", "length"}, []any{"n", "length", "other"}, nil, nil},
		{[]any{"n", "length"}, []any{"n", "length", "other"}, map[string][]int{"y": {1}}, map[string][]int{"y": {1}}},
		{[]any{"n", "length"}, nil, nil, nil},
		{[]any{"n", ""}, []any{"n", ""}, nil, nil},
		{[]any{"?", "?"}, []any{"?", "?"}, nil, nil},
		{[]any{"n", "side", "side"}, []any{"n", "side"}, nil, nil},
	} {
		g := onnxtest.New()
		g.Output("y", g.Input("x", tensor.FP32, test.input...), tensor.FP32, test.output...)
		asked := padded("x")
		asked.Trim = test.declared
		merge, log := decide(t, g, spec.Version{Batch: asked}, echo)
		require.Equal(t, test.want, merge.Trim, test)
		require.Equal(t, test.want == nil, merge.Pad == nil, test)
		require.Equal(t, test.want == nil, log != "", test)
	}
}
