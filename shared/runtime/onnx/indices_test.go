package onnx_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// loadChecked loads on the CPU the copy of a model that a GPU would get.
func loadChecked(t *testing.T, original string) infer.Runner {
	t.Helper()
	file, err := onnxfile.Read(original)
	require.NoError(t, err)
	path, cleanUp, err := onnx.WithIndexChecks(original, file, true)
	require.NoError(t, err)
	defer cleanUp()
	require.NotEqual(t, original, path)
	return loadFrom(t, &spec.Version{Model: "m", Entry: filepath.Base(path), Inputs: file.Inputs, Outputs: file.Outputs}, filepath.Dir(path), 1)[0]
}

// The CPU's own kernels refuse in other words, so the message shows that the check came first.
func TestIndicesAreCheckedBeforeTheyAreUsed(t *testing.T) {
	type graph = *onnxtest.Graph
	table := onnxtest.Weights(5, 3)
	column := func(g graph, ids string) string { return g.Op("Unsqueeze", ids, []int{1}) }
	for name, c := range map[string]struct {
		build     func(g graph, ids string) string
		good, bad []int64
		want      string
	}{
		"a token": {
			func(g graph, ids string) string { return g.Op("Gather", table, ids) },
			[]int64{4, -5}, []int64{0, 5}, "at operator Gather: index 5 is out of range; it must be from -5 to 4",
		},
		"INT32, on the last axis": {
			func(g graph, ids string) string {
				return g.Op("Gather", table, g.Op("Cast", ids, onnxtest.With{"to": 6}), onnxtest.With{"axis": -1})
			},
			[]int64{2, -3}, []int64{-4}, "index -4 is out of range; it must be from -3 to 2",
		},
		"a position": {
			func(g graph, ids string) string {
				return g.Op("Gather", table, g.Op("Range", 0, g.Op("Gather", g.Op("Shape", ids), 0), 1))
			},
			make([]int64, 5), make([]int64, 6), "index 5 is out of range",
		},
		"computed data": {
			func(g graph, ids string) string {
				return g.Op("Gather", g.Op("Cast", ids, onnxtest.With{"to": 1}), ids)
			},
			[]int64{1, -2}, []int64{0, 2}, "index 2 is out of range; it must be from -2 to 1",
		},
		"elements, from expanded indices": {
			func(g graph, ids string) string {
				return g.Op("GatherElements", table, g.Op("Expand", column(g, ids), []int{1, 3}))
			},
			[]int64{4, 0}, []int64{7}, "at operator GatherElements: index 7",
		},
		"tuples": {
			func(g graph, ids string) string { return g.Op("GatherND", table, g.Op("Reshape", ids, []int{-1, 2})) },
			[]int64{4, 2, 0, 0}, []int64{0, 0, 2, 4}, "at operator GatherND: index 4 is out of range; it must be from -3 to 2",
		},
		"a scatter": {
			func(g graph, ids string) string {
				return g.Op("ScatterND", table, column(g, ids), onnxtest.Weights(1, 3))
			},
			[]int64{4}, []int64{5}, "at operator ScatterND: index 5",
		},
		"in a branch": {
			func(g graph, ids string) string {
				taken, other := g.Inner(), g.Inner()
				taken.Output("a", taken.Op("Gather", table, ids), tensor.FP32)
				other.Output("b", other.Op("Gather", table, other.Op("Add", ids, 100)), tensor.FP32)
				return g.Op("If", g.Op("Greater", g.Op("Size", ids), 0), onnxtest.With{"then_branch": taken, "else_branch": other})
			},
			[]int64{4}, []int64{5}, "at operator Gather: index 5",
		},
		"in a function": {
			func(g graph, ids string) string {
				body := g.Inner()
				g.Function("Lookup", body.Output("out", body.Op("Gather", body.Op("Constant", onnxtest.With{"value": table}), "in"), tensor.FP32))
				return g.Op("local:Lookup", ids)
			},
			[]int64{4}, []int64{5}, "at operator Gather: index 5",
		},
		"a fused embedding": {
			func(g graph, ids string) string {
				row := g.Op("Cast", g.Op("Unsqueeze", ids, []int{0}), onnxtest.With{"to": 6})
				return g.Ops(2, "com.microsoft:EmbedLayerNormalization", row, "", table, table, "", onnxtest.Weights(3), onnxtest.Weights(3))[0]
			},
			[]int64{4, 0}, []int64{-1}, "index -1 is out of range; it must be from 0 to 4",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := onnxtest.New()
			g.Output("y", c.build(g, g.Input("ids", tensor.Int64, "n")), tensor.FP32)
			checked := loadChecked(t, g.Save(t, t.TempDir()))
			_, err := checked.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{vector("ids", c.bad...)}})
			require.True(t, infer.HasCode(err, infer.InvalidInput), err)
			require.ErrorContains(t, err, c.want)
			require.Equal(t, run(t, loadGraph(t, g), vector("ids", c.good...)), run(t, checked, vector("ids", c.good...)))
		})
	}
	require.Equal(t, []float64{3069}, run(t, loadChecked(t, "testdata/external.onnx"), vector[int64]("x", 1023))[0].Float64s())
}

func TestAConstantIndex(t *testing.T) {
	for index, checked := range map[int]bool{0: false, -1: false, 2: true} {
		g := onnxtest.New()
		x := g.Input("x", tensor.FP32, "n")
		g.Op("Gather", g.Op("Shape", onnxtest.Weights(1, 1, 1)), 1)
		path := g.Output("y", g.Op("Gather", x, index), tensor.FP32).Save(t, t.TempDir())
		found, err := onnxfile.HasUncheckedIndices(path)
		require.NoError(t, err)
		require.Equal(t, checked, found, index)
		if checked {
			require.Equal(t, []float64{7}, run(t, loadChecked(t, path), vector[float32]("x", 5, 6, 7))[0].Float64s())
		}
	}

	// The check of such an index has no consumer, and must run all the same.
	g := onnxtest.New()
	x := g.Input("x", tensor.FP32, "n")
	g.Op(onnxfile.IndexCheckDomain+":"+onnxfile.IndexCheckOperator, 2, g.Op("Shape", x), onnxtest.With{"settings": `{"Operator": "Gather"}`})
	_, err := loadGraph(t, g.Output("y", x, tensor.FP32)).Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{vector[float32]("x", 5, 6)}})
	require.ErrorContains(t, err, "index 2 is out of range")
}

// WRITE_PROOF=1 writes the file anew.
func TestTheProofModel(t *testing.T) {
	g := onnxtest.New()
	rows := g.Op("Gather", onnxtest.Weights(3, 1, 3, 3), g.Input("ids", tensor.Int64, 2))
	product := g.Op("MatMul", g.Op("Conv", rows, onnxtest.Weights(1, 1, 2, 2)), onnxtest.Weights(2, 2))
	g.Output("y", g.Op("Mul", product, tensor.New("", tensor.Shape{2}, []float32{16, 16})), tensor.FP32, 2, 1, 2, 2)
	require.NoError(t, onnx.CheckProof(t.Context(), loadGraph(t, g)))
	if os.Getenv("WRITE_PROOF") != "" {
		require.NoError(t, os.WriteFile("proof.onnx", []byte(g.File()), 0o644))
		return
	}
	require.Equal(t, g.File(), string(onnx.ProofModel))
}
