package classify_test

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/opstest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func load(t *testing.T, with string) opstest.Instance {
	t.Helper()
	return opstest.Model{Op: "classify", With: with}.Load(t)
}

func scores(classes int, values ...float64) tensor.Tensor {
	return tensor.FromFloat64s("scores", tensor.FP32, tensor.Shape{len(values) / classes, classes}, values)
}

func TestBestOfEachRow(t *testing.T) {
	op := load(t, `{"labels": ["cat", 7, "owl"]}`)
	outputs := op.Outputs(t, scores(3, 0.25, 0.5, 0.25, -3, -2, -1, 4, 4, 4))
	require.Equal(t, []string{"7", "owl", "cat"}, opstest.Texts(outputs[0]))
	require.Equal(t, tensor.New("score", tensor.Shape{3}, []float32{0.5, -1, 4}), outputs[1])
	require.Equal(t, tensor.Shape{0}, op.Outputs(t, scores(3))[0].Shape)
}

func TestTopKIsAStableSort(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		classes := rapid.IntRange(1, 200).Draw(r, "classes")
		row := rapid.SliceOfN(rapid.SampledFrom([]float64{math.Inf(-1), -1, 0, 0.5, 2, 3, math.Inf(1)}), classes, classes).Draw(r, "row")
		k := classes - rapid.IntRange(0, classes-1).Draw(r, "left out")
		order := make([]int, classes)
		for i := range order {
			order[i] = i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(row[b], row[a]) })

		outputs := load(t, fmt.Sprintf(`{"top_k": %d}`, k)).Outputs(t, scores(classes, row...))
		require.Equal(r, tensor.Shape{1, k}, outputs[0].Shape)
		got := outputs[1].Float64s()
		for i, label := range opstest.Texts(outputs[0]) {
			require.Equal(r, strconv.Itoa(order[i]), label)
			require.Equal(r, row[order[i]], got[i])
		}
	})
}

func TestSoftmax(t *testing.T) {
	inf := math.Inf(1)
	outputs := load(t, `{"softmax": true, "top_k": 2}`).Outputs(t, scores(3,
		0, math.Log(6), math.Log(3),
		5000, 5000, -inf,
		1, inf, 2,
		-inf, -inf, -inf))
	require.Equal(t, []string{"1", "2", "0", "1", "1", "2", "0", "1"}, opstest.Texts(outputs[0]))
	require.InDeltaSlice(t, []float64{0.6, 0.3, 0.5, 0.5, 1, 0, 1. / 3, 1. / 3}, outputs[1].Float64s(), 1e-6)
}

func TestScoresThatCannotBeRanked(t *testing.T) {
	op := load(t, `{"top_k": 2}`)
	require.Contains(t, op.Failure(t, infer.InvalidInput, scores(2, 1, 2, math.NaN(), 3)), "NaN for class 0 of row 1")
	require.Contains(t, op.Failure(t, infer.InvalidInput, scores(1, 1)), "has 1 classes, too few to pick the top 2")
	op.Failure(t, infer.InvalidInput, tensor.New[float32]("scores", tensor.Shape{1 << 40, 0}, nil))
}

func TestLabelsFromAFileAndOtherFloats(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "labels.txt"), []byte("no\nyes\n"), 0o600))
	for _, datatype := range []tensor.Datatype{tensor.FP16, tensor.FP64} {
		op := opstest.Model{Op: "classify", With: `{"labels": "labels.txt"}`, Dir: dir,
			Inputs: []tensor.Info{{Name: "scores", Datatype: datatype, Shape: tensor.Shape{-1, -1}}}}.Load(t)
		outputs := op.Outputs(t, tensor.FromFloat64s("scores", datatype, tensor.Shape{1, 2}, []float64{0.25, 0.75}))
		require.Equal(t, []string{"yes"}, opstest.Texts(outputs[0]))
		require.Equal(t, []float32{0.75}, tensor.Values[float32](outputs[1]))
	}
}
