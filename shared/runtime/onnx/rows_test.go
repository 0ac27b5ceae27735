package onnx_test

import (
	"flag"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/rowflow"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

var graphCount = flag.Int("graphs", 60, "how many random graphs to compare with ONNX Runtime")

// side is the number of rows and every other size, so that an operator that takes one dimension for another still runs.
const side = 2

type with = onnxtest.With

// grown is a value of a random graph, with its shape for all rows together.
type grown struct {
	name  string
	shape tensor.Shape
}

// grower adds random operators to a graph.
type grower struct {
	*rand.Rand
	onnxtest.Graph
	values []grown
}

func (g *grower) value() grown {
	return g.values[max(g.IntN(len(g.values)), g.IntN(len(g.values)))]
}

func (g *grower) oneOf(names ...string) string { return names[g.IntN(len(names))] }

// size is a vector with one number: a dimension of some value, a product of two, or a constant.
func (g *grower) size() string {
	switch v := g.value(); g.IntN(8) {
	case 0, 1:
		return g.Op("Identity", []int{[]int{-1, -1, 0, 1, side, side * side}[g.IntN(6)]})
	case 2:
		return g.Op(g.oneOf("Mul", "Mul", "Add", "Sub", "Div"), g.size(), g.size())
	default:
		return g.Op("Gather", g.Op("Shape", v.name), []int{g.IntN(len(v.shape))})
	}
}

func (g *grower) shape(rank int) string {
	arguments := []any{with{"axis": 0}}
	for range rank {
		arguments = append(arguments, g.size())
	}
	return g.Op("Concat", arguments...)
}

func (g *grower) operand() any {
	if g.IntN(3) > 0 {
		return g.value().name
	}
	return onnxtest.Weights([]int{1 + g.IntN(side), 1 + g.IntN(side), 1 + g.IntN(side)}[g.IntN(3):]...)
}

func (g *grower) arange() string { return g.Op("Range", 0, g.Op("Squeeze", g.size()), 1) }

func (g *grower) indexes() string {
	v := g.value()
	switch g.IntN(4) {
	case 0:
		return g.arange()
	case 1:
		return g.Op("Add", g.Op("Mul", g.Op("Unsqueeze", g.arange(), []int{1}), g.size()), g.indexes())
	}
	return g.Op("ArgMax", v.name, with{"axis": g.IntN(len(v.shape)), "keepdims": g.IntN(2)})
}

func (g *grower) step() string {
	v := g.value()
	x, rank := v.name, len(v.shape)
	axis, float := g.IntN(2*rank)-rank, with{"to": 1}
	along := with{"axis": axis}
	steps := []func() string{
		func() string { return g.Op(g.oneOf("Softmax", "LogSoftmax", "LpNormalization"), x, along) },
		func() string { return g.Op(g.oneOf("Add", "Mul", "Max", "MatMul"), x, g.operand()) },
		func() string { return g.Op("MatMul", g.operand(), x) },
		func() string {
			return g.Op("Gemm", x, g.operand(), g.operand(), with{"transA": g.IntN(2), "transB": g.IntN(2)})
		},
		func() string { return g.Op("Transpose", x, with{"perm": g.Perm(rank)}) },
		func() string { return g.Op("Transpose", x, with{"perm": g.Perm(rank)}) },
		func() string { return g.Op("Reshape", x, g.shape(1+g.IntN(4))) },
		func() string { return g.Op("Reshape", x, g.Op("Shape", g.value().name)) },
		func() string {
			return g.Op("Reshape", x, g.Op("Concat", g.shape(1+g.IntN(2)), []int{-1}, with{"axis": 0}))
		},
		func() string {
			return g.Op("Reshape", x, g.Op("Concat", []int{-1}, g.shape(1+g.IntN(2)), with{"axis": 0}))
		},
		func() string { return g.Op("Flatten", x, along) },
		func() string { return g.Op(g.oneOf("Squeeze", "Unsqueeze"), x, []int{axis}) },
		func() string { return g.Op(g.oneOf("Expand", "Tile"), x, g.shape(rank)) },
		func() string { return g.Op("Expand", g.operand(), g.shape(1+g.IntN(3))) },
		func() string { return g.Op("Concat", x, g.operand(), along) },
		func() string { return g.Ops(2, "Split", x, with{"axis": axis, "num_outputs": 2})[g.IntN(2)] },
		func() string {
			return g.Op("Slice", x, []int{g.IntN(3) - 1}, g.size(), []int{axis}, []int{1 - 2*g.IntN(2)})
		},
		func() string { return g.Op("Pad", x, []int{g.IntN(3) - 1, g.IntN(3) - 1}, "", []int{axis}) },
		func() string {
			return g.Op(g.oneOf("ReduceSum", "ReduceMax"), x, []int{axis}, with{"keepdims": g.IntN(2)})
		},
		func() string { return g.Op("CumSum", x, axis) },
		func() string { return g.Ops(2, "TopK", x, g.size(), along)[0] },
		func() string { return g.Op(g.oneOf("Trilu", "GlobalMaxPool", "ai.onnx.ml:Normalizer"), x) },
		func() string { return g.Op("LayerNormalization", x, onnxtest.Weights(side), along) },
		func() string { return g.Op("Conv", x, g.operand()) },
		func() string { return g.Op("Resize", x, "", "", g.shape(rank)) },
		func() string { return g.Op(g.oneOf("Gather", "GatherElements"), x, g.indexes(), along) },
		func() string { return g.Op("Gather", g.Op("Reshape", x, []int{-1}), g.indexes()) },
		func() string { return g.Op("GatherND", x, g.indexes(), with{"batch_dims": g.IntN(2)}) },
		func() string { return g.Op("ai.onnx.ml:ArrayFeatureExtractor", g.operand(), g.indexes()) },
		func() string { return g.Op("Add", x, g.Op("Cast", g.size(), float)) },
		func() string { return g.Op("Add", x, g.Op("Cast", g.indexes(), float)) },
		func() string { return g.Op("Where", g.Op("Equal", g.size(), g.size()), x, g.operand()) },
		func() string {
			return g.Op("GatherND", x, g.Op("Concat", g.Op("Unsqueeze", g.arange(), []int{1}), g.indexes(), with{"axis": -1}))
		},
		func() string {
			return g.Op("Einsum", x, g.operand(), with{"equation": g.oneOf("ij", "ijk", "...j") + g.oneOf(",jk", ",ik", ",ijk") + g.oneOf("->i", "->ik", "->...k")})
		},
		func() string {
			yes, no := g.Inner(), g.Inner()
			yes.Output(yes.Op("Identity", x)+"out", g.value().name, tensor.FP32)
			no.Output(no.Op("Identity", x)+"out", no.Op("CumSum", x, axis), tensor.FP32)
			return g.Op("If", g.Op("Equal", g.size(), g.size()), with{"then_branch": yes, "else_branch": no})
		},
	}
	return steps[g.IntN(len(steps))]()
}

// Whenever rowflow says that a graph keeps rows apart, ONNX Runtime must give each row the same answer merged as alone.
func TestProvenGraphsGiveEachRowItsOwnAnswer(t *testing.T) {
	dir, compared, refused := t.TempDir(), 0, 0
	for seed := range uint64(*graphCount) {
		g := &grower{Rand: rand.New(rand.NewPCG(seed, 1)), Graph: *onnxtest.New()}
		v := &spec.Version{Model: "random", Entry: "model.onnx", Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32, AnyRank: true}}}
		var inputs []tensor.Tensor
		for name, rank := range []int{2, 3} {
			shape := tensor.Shape(slices.Repeat([]int{side}, rank))
			info := tensor.Info{Name: string(rune('a' + name)), Datatype: tensor.FP32, Shape: shape.WithRows(-1)}
			dims := []any{"rows", side, side}[:rank]
			if g.IntN(2) == 0 {
				info.Shape[1], dims[1] = -1, "length"
			}
			values := make([]float64, shape.Elements())
			for i := range values {
				values[i] = g.NormFloat64()
			}
			v.Inputs, inputs = append(v.Inputs, info), append(inputs, tensor.FromFloat64s(info.Name, tensor.FP32, shape, values))
			g.values = append(g.values, grown{g.Input(info.Name, tensor.FP32, dims...), shape})
		}
		for range 60 {
			before := g.Graph
			name := g.step()
			model := g.Graph
			verdict := rowflow.Check(model.Output("y", name, tensor.FP32).Save(t, dir), v.Inputs, v.Outputs)
			var answers []tensor.Tensor
			// A value with its rows in another dimension is kept, for later steps to bring them back.
			if verdict == nil || strings.HasPrefix(verdict.Error(), "dimension 0 of output") {
				answers = mergedAndAlone(t, v, dir, inputs)
			} else {
				refused++
			}
			if len(answers) == 0 || len(answers[0].Shape) == 0 || len(answers[0].Data) == 0 || len(answers[0].Data) > 1<<10 {
				g.Graph = before
				continue
			}
			// The batcher refuses an output with another number of rows.
			if verdict == nil && answers[0].Rows() == side {
				compared++
				requireOwnRows(t, seed, answers[0], answers[1:])
			}
			// ONNX Runtime also runs the nodes that no output needs, so one that fails for a lone row must not stay.
			if len(answers) <= side {
				g.Graph = before
				continue
			}
			g.values = append(g.values, grown{name, answers[0].Shape})
		}
	}
	t.Logf("compared %d values; %d were refused", compared, refused)
	require.Greater(t, compared, *graphCount*5)
	require.Greater(t, refused, *graphCount*5)
}

// mergedAndAlone returns the output for all rows and then for each, as far as ONNX Runtime accepts the random graph.
func mergedAndAlone(t *testing.T, v *spec.Version, dir string, inputs []tensor.Tensor) (answers []tensor.Tensor) {
	runners, err := onnx.Load(t.Context(), v, dir, 1, slog.New(slog.DiscardHandler))
	if err != nil {
		require.ErrorContains(t, err, "cannot load")
		return nil
	}
	defer runners[0].Close()
	batches := append([][]tensor.Tensor{inputs}, make([][]tensor.Tensor, side)...)
	for _, input := range inputs {
		for row, data := range slices.Collect(slices.Chunk(input.Data, len(input.Data)/side)) {
			batches[1+row] = append(batches[1+row], tensor.Tensor{Name: input.Name, Datatype: input.Datatype, Shape: input.Shape.WithRows(1), Data: data})
		}
	}
	for _, batch := range batches {
		outputs, err := runners[0].Run(t.Context(), infer.Batch{Inputs: batch})
		if err != nil {
			break
		}
		answers = append(answers, outputs[0])
	}
	return answers
}

func requireOwnRows(t *testing.T, seed uint64, merged tensor.Tensor, alone []tensor.Tensor) {
	require.Len(t, alone, side, "seed %d: a row that runs merged fails alone", seed)
	joined, err := tensor.JoinRows(alone)
	require.NoError(t, err, "seed %d", seed)
	require.Equal(t, joined.Shape, merged.Shape, "seed %d", seed)
	got := merged.Float64s()
	for i, want := range joined.Float64s() {
		require.InDelta(t, want, got[i], 1e-3*(1+math.Abs(want)), "seed %d", seed)
	}
}
