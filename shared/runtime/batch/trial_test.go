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

func TestOnlyACertainFailureFailsALoad(t *testing.T) {
	reshape := func(g *onnxtest.Graph, x string) string { return g.Op("Reshape", g.Op("Relu", x), []int{3, 4}) }
	lookUp := func(g *onnxtest.Graph, x string) string {
		return g.Op("Gather", onnxtest.Weights(3), g.Op("Cast", x, onnxtest.With{"to": 7}))
	}
	for name, c := range map[string]struct {
		dims         []any
		build        func(g *onnxtest.Graph, x string) string
		merge        *spec.Batch
		code         infer.Code
		fails, warns bool
	}{
		"fixed sizes":             {[]any{1, 4}, reshape, nil, infer.InvalidInput, true, false},
		"declared rows":           {[]any{"n", 4}, reshape, &spec.Batch{MaxRows: 8}, infer.ModelFailed, true, false},
		"three rows would do":     {[]any{"n", 4}, reshape, nil, infer.InvalidInput, false, true},
		"another width might do":  {[]any{1, "width"}, reshape, nil, infer.InvalidInput, false, false},
		"other values might do":   {[]any{1, 4}, lookUp, nil, infer.InvalidInput, false, false},
		"a task has a longer run": {[]any{1, 4}, reshape, nil, infer.ModelHung, false, true},
	} {
		g, dir := onnxtest.New(), t.TempDir()
		file, err := onnxfile.Read(g.Output("y", c.build(g, g.Input("x", tensor.FP32, c.dims...)), tensor.FP32).Save(t, dir))
		require.NoError(t, err)
		v := &spec.Version{Runtime: spec.RuntimeONNX, Entry: "model.onnx", Inputs: file.Inputs, Outputs: file.Outputs}
		refusing := runner(func(context.Context, infer.Batch) ([]tensor.Tensor, error) { return nil, infer.Errorf(c.code, "no") })
		var log bytes.Buffer
		err = batch.Try(t.Context(), v, dir, c.merge, refusing, slog.New(slog.NewTextHandler(&log, nil)))
		require.Equal(t, c.fails, err != nil, name)
		require.Equal(t, c.warns, bytes.Contains(log.Bytes(), []byte("`warmup`")), name)
	}
}

func TestAModelThatNeedsSeveralRowsLoads(t *testing.T) {
	g, dir := onnxtest.New(), t.TempDir()
	file, err := onnxfile.Read(g.Output("y", g.Op("Reshape", g.Input("x", tensor.FP32, "n", 4), []int{3, 4}), tensor.FP32).Save(t, dir))
	require.NoError(t, err)
	v := &spec.Version{Runtime: spec.RuntimeONNX, Entry: "model.onnx", Inputs: file.Inputs, Outputs: file.Outputs}
	onlyThree := runner(func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if b.Inputs[0].Shape[0] != 3 {
			return nil, infer.Errorf(infer.InvalidInput, "no")
		}
		return []tensor.Tensor{tensor.New("y", tensor.Shape{3, 4}, make([]float32, 12))}, nil
	})
	log := slog.New(slog.DiscardHandler)
	require.NoError(t, batch.Try(t.Context(), v, dir, &spec.Batch{MaxRows: 8}, onlyThree, log))
}
