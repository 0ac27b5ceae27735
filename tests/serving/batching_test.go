package serving

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func rowCalls(xs ...int) (calls []fixture.ProbeCall) {
	for _, x := range xs {
		calls = append(calls, fixture.ProbeCall{Body: fixture.RowOf(x)})
	}
	return calls
}

func TestBatchingThroughTheMesh(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const four = "batch: {max_rows: 4}"
	merging, mixed, splitting := fixture.AddProbe(t, dir, "merging", four), fixture.AddProbe(t, dir, "mixed", four), fixture.AddProbe(t, dir, "splitting", four)
	picky, miscounting := fixture.AddProbe(t, dir, "picky", four), fixture.AddProbe(t, dir, "miscounting", four)
	whole := fixture.AddProbe(t, dir, "whole")
	patient := fixture.AddProbe(t, dir, "patient", "batch: {max_rows: 3, max_wait: 50m}", "queue: {timeout: 1h}")
	fixture.AddONNX(t, dir, "centre", "lookup")
	m := mesh.Up(t, dir)

	fixture.ShareMesh(t, m, "a lone request runs alone, and a backlog in full batches", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := merging.SendTogether(t, m, rowCalls(1, 2, 3, 4, 5, 6)...)
		require.Equal(t, [][]float64{{1, 2, 3, 4}, {5, 6}}, runs)
		for i, answer := range answers {
			fixture.RequireRow(t, answer, float64(2*(i+1)))
		}
	})

	fixture.ShareMesh(t, m, "only equal shapes and parameters merge", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := mixed.SendTogether(t, m,
			fixture.ProbeCall{Body: fixture.RowOf(1)}, fixture.ProbeCall{Body: `{"x": [[2, 2]]}`},
			fixture.ProbeCall{Query: "param.factor=10", Body: fixture.RowOf(3)}, fixture.ProbeCall{Body: fixture.RowOf(4)})
		require.ElementsMatch(t, [][]float64{{1, 4}, {2}, {3}}, runs)
		for i, want := range [][]float64{{2}, {4, 4}, {30}, {8}} {
			fixture.RequireRow(t, answers[i], want...)
		}
	})

	fixture.ShareMesh(t, m, "a large request is split and rejoined", func(t *testing.T, m *mesh.Mesh) {
		answer := m.Predict("splitting", `{"x": [[1], [2], [3], [4], [5], [6], [7], [8], [9]]}`)
		require.Equal(t, [][]float64{{2}, {4}, {6}, {8}, {10}, {12}, {14}, {16}, {18}}, mesh.Output[[][]float64](t, answer, "y"))
		require.Equal(t, [][]float64{{1, 2, 3, 4}, {5, 6, 7, 8}, {9}}, splitting.Runs(t))
	})

	fixture.ShareMesh(t, m, "a bad request fails alone", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := picky.SendTogether(t, m, rowCalls(1, -1, -2, 4)...)
		require.Equal(t, []float64{1, -1, -2, 4}, runs[0])
		fixture.RequireRow(t, answers[0], 2)
		mesh.RequireError(t, answers[1], 400, "invalid_input", "-1 is not allowed")
		mesh.RequireError(t, answers[2], 500, "model_failed", "the probe broke")
		fixture.RequireRow(t, answers[3], 8)
	})

	fixture.ShareMesh(t, m, "a wrong number of rows never reaches another caller", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := miscounting.SendTogether(t, m, rowCalls(1, -3, 3)...)
		require.Equal(t, []float64{1, -3, 3}, runs[0])
		fixture.RequireRow(t, answers[0], 2)
		mesh.RequireError(t, answers[1], 500, "model_failed", "was given 1 rows")
		fixture.RequireRow(t, answers[2], 6)
	})

	fixture.ShareMesh(t, m, "without batch each request arrives whole", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := whole.SendTogether(t, m, rowCalls(1, -3)...)
		require.Equal(t, [][]float64{{1}, {-3}}, runs)
		require.Equal(t, [][]float64{{-6}, {-6}}, mesh.Output[[][]float64](t, answers[1], "y"))
	})

	fixture.ShareMesh(t, m, "max_wait ends when the batch is full", func(t *testing.T, m *mesh.Mesh) {
		js := fixture.JetStreamOf(t, m)
		var answers []<-chan mesh.Answer
		for x := range 3 {
			fixture.AwaitLive(t, js, "patient", x)
			answers = append(answers, m.Send("patient", fixture.RowOf(x)))
		}
		for x, answer := range answers {
			fixture.RequireRow(t, <-answer, float64(2*x))
		}
		require.Equal(t, [][]float64{{0, 1, 2}}, patient.Runs(t))
	})

	fixture.ShareMesh(t, m, "an ONNX model whose rows depend on each other is not merged", func(t *testing.T, m *mesh.Mesh) {
		var answers []<-chan mesh.Answer
		for x := range 64 {
			answers = append(answers, m.Send("centre", []string{`{"x": [1, 2, 3, 4]}`, `{"x": [9, 9, 9, 9]}`}[x%2]))
		}
		for _, answer := range answers {
			fixture.RequireRow(t, <-answer, 0, 0, 0, 0)
		}
	})

	fixture.ShareMesh(t, m, "a request that ONNX Runtime refuses fails alone", func(t *testing.T, m *mesh.Mesh) {
		bodies := slices.Repeat([]string{`{"index": [1]}`}, 32)
		bodies[16] = `{"index": [7]}`
		var answers []<-chan mesh.Answer
		for _, body := range bodies {
			answers = append(answers, m.Send("lookup", body))
		}
		mesh.RequireError(t, <-answers[16], 400, "invalid_input", "out of data bounds")
		for _, answer := range slices.Delete(answers, 16, 17) {
			require.Equal(t, []float64{20}, mesh.Output[[]float64](t, <-answer, "value"))
		}
	})
}
