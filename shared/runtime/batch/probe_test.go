package batch_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

// elementwise is a model that maps each value, knowing its row and its column.
func elementwise(f func(value float64, row, column []float64) float64) runner {
	return func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		x := b.Inputs[0]
		values, width := x.Float64s(), x.Shape[1:].Elements()
		mapped := make([]float64, len(values))
		for i, value := range values {
			var column []float64
			for j := i % width; j < len(values); j += width {
				column = append(column, values[j])
			}
			mapped[i] = f(value, values[i-i%width:][:width], column)
		}
		return []tensor.Tensor{tensor.FromFloat64s("y", tensor.FP32, x.Shape, mapped)}, nil
	}
}

func sum(values []float64, f func(float64) float64) (total float64) {
	for _, value := range values {
		total += f(value)
	}
	return total
}

func TestProbeComparesValues(t *testing.T) {
	for name, test := range map[string]struct {
		f      func(value float64, row, column []float64) float64
		merges bool
	}{
		"softmax over a row": {func(v float64, row, _ []float64) float64 { return math.Exp(v) / sum(row, math.Exp) }, true},
		"rounding":           {func(v float64, _, column []float64) float64 { return v + 1e-6*float64(len(column)) }, true},
		"NaN and rounding": {func(v float64, row, column []float64) float64 {
			return math.Log(v-row[0]) + 1e-6*float64(len(column))
		}, true},
		"softmax over the batch": {func(v float64, _, column []float64) float64 { return math.Exp(v) / sum(column, math.Exp) }, false},
		"batch mean": {func(v float64, _, column []float64) float64 {
			return v - sum(column, math.Abs)/float64(len(column))
		}, false},
		"tiny values":     {func(_ float64, _, column []float64) float64 { return 1e-9 * slices.Max(column) }, false},
		"first row":       {func(_ float64, _, column []float64) float64 { return column[0] }, false},
		"NaN when merged": {func(_ float64, _, column []float64) float64 { return math.Sqrt(float64(1 - len(column))) }, false},
		"infinite alone":  {func(_ float64, _, column []float64) float64 { return 1 / float64(len(column)-1) }, false},
	} {
		for _, datatype := range []tensor.Datatype{tensor.FP32, tensor.FP16, tensor.Int64, tensor.Uint8} {
			t.Run(name+"/"+datatype.String(), func(t *testing.T) {
				v := version(-1, -1)
				v.Inputs[0].Datatype = datatype
				if err := batch.Probe(t.Context(), v, elementwise(test.f)); test.merges {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, `output "y" depends on the other rows of its batch`)
				}
			})
		}
	}
}

func TestProbeComparesShapes(t *testing.T) {
	for want, shape := range map[string]func(rows int) tensor.Shape{
		`output "y" has shape [1, 2] for 3 input rows`:      func(int) tensor.Shape { return tensor.Shape{1, 2} },
		`gives "y" [3, 2] alone but "y" [1, 2] when merged`: func(int) tensor.Shape { return tensor.Shape{3, 2} },
		`gives "y" [1, 1] alone but "y" [1, 3] when merged`: func(rows int) tensor.Shape { return tensor.Shape{rows, rows} },
	} {
		model := func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
			s := shape(b.Inputs[0].Rows())
			return []tensor.Tensor{tensor.New("y", s, make([]float32, s.Elements()))}, nil
		}
		require.ErrorContains(t, batch.Probe(t.Context(), version(-1, -1), runner(model)), want)
	}
}

// accepting is echo for the inputs that ok likes.
func accepting(ok func(x tensor.Tensor) bool) runner {
	return func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if !ok(b.Inputs[0]) {
			return nil, errors.New("not like that")
		}
		return echo(ctx, b)
	}
}

func typed(datatype tensor.Datatype, shape ...int) *spec.Version {
	v := version(shape...)
	v.Inputs[0].Datatype, v.Outputs[0].Datatype = datatype, datatype
	return v
}

func TestProbeFindsInputsThatTheModelAccepts(t *testing.T) {
	image := accepting(func(x tensor.Tensor) bool { return slices.Equal(x.Shape[1:], tensor.Shape{3, 32, 32}) })
	require.NoError(t, batch.Probe(t.Context(), version(-1, -1, -1, -1), image))
	segments := accepting(func(x tensor.Tensor) bool { return slices.Max(x.Float64s()) <= 1 })
	require.NoError(t, batch.Probe(t.Context(), typed(tensor.Int64, -1, -1), segments))
	for datatype := tensor.Bool; datatype.Valid(); datatype++ {
		valid := accepting(func(x tensor.Tensor) bool { return x.Validate() == nil })
		require.NoError(t, batch.Probe(t.Context(), typed(datatype, -1), valid), datatype)
	}
}

func TestProbeSaysWhyItCannotTell(t *testing.T) {
	never := accepting(func(tensor.Tensor) bool { return false })
	require.ErrorContains(t, batch.Probe(t.Context(), version(-1, 4), never), `"x" [1, 4], gave: not like that`)
	single := accepting(func(x tensor.Tensor) bool { return x.Rows() == 1 })
	require.ErrorContains(t, batch.Probe(t.Context(), version(-1, 4), single), "failed when merged")
	require.ErrorContains(t, batch.Probe(t.Context(), version(1, 4), runner(echo)), "not dynamic")
	require.ErrorContains(t, batch.Probe(t.Context(), version(-1, 1<<30), runner(echo)), "more than 16777216 elements")
	require.ErrorContains(t, batch.Probe(t.Context(), version(-1, 1<<40, 1<<40), runner(echo)), "more than 16777216 elements")
}

func TestProbeStopsAtAHang(t *testing.T) {
	runs := 0
	err := batch.Probe(t.Context(), version(-1, -1), runner(func(context.Context, infer.Batch) ([]tensor.Tensor, error) {
		runs++
		return nil, infer.Errorf(infer.ModelHung, "no answer")
	}))
	require.True(t, infer.HasCode(err, infer.ModelHung))
	require.Equal(t, 1, runs)
}
