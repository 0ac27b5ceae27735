package tests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

type probeCall struct{ query, body string }

// sendTogether queues the calls in order while the probe is busy, and returns their answers and the runs that gave them.
func (p probe) sendTogether(t *testing.T, m *mesh.Mesh, calls ...probeCall) ([]mesh.Answer, [][]float64) {
	js, held := jetStreamOf(t, m), p.hold(t, m)
	var pending []<-chan mesh.Answer
	for i, call := range calls {
		pending = append(pending, m.Send(p.name+"?"+call.query, call.body))
		awaitLive(t, js, p.name, i+2)
	}
	p.release(t)
	requireRow(t, <-held, 0)
	var answers []mesh.Answer
	for _, answer := range pending {
		answers = append(answers, <-answer)
	}
	return answers, p.runs(t)[1:]
}

func rowCalls(xs ...int) (calls []probeCall) {
	for _, x := range xs {
		calls = append(calls, probeCall{body: rowOf(x)})
	}
	return calls
}

func TestBatchingThroughTheMesh(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const four = "batch: {max_rows: 4}"
	merging, mixed, splitting := addProbe(t, dir, "merging", four), addProbe(t, dir, "mixed", four), addProbe(t, dir, "splitting", four)
	picky, miscounting := addProbe(t, dir, "picky", four), addProbe(t, dir, "miscounting", four)
	whole := addProbe(t, dir, "whole")
	patient := addProbe(t, dir, "patient", "batch: {max_rows: 3, max_wait: 50m}", "queue: {timeout: 1h}")
	addONNX(t, dir, "centre", "lookup")
	m := mesh.Up(t, dir)

	shareMesh(t, m, "a lone request runs alone, and a backlog in full batches", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := merging.sendTogether(t, m, rowCalls(1, 2, 3, 4, 5, 6)...)
		require.Equal(t, [][]float64{{1, 2, 3, 4}, {5, 6}}, runs)
		for i, answer := range answers {
			requireRow(t, answer, float64(2*(i+1)))
		}
	})

	shareMesh(t, m, "only equal shapes and parameters merge", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := mixed.sendTogether(t, m,
			probeCall{"", rowOf(1)}, probeCall{"", `{"x": [[2, 2]]}`}, probeCall{"param.factor=10", rowOf(3)}, probeCall{"", rowOf(4)})
		require.ElementsMatch(t, [][]float64{{1, 4}, {2}, {3}}, runs)
		for i, want := range [][]float64{{2}, {4, 4}, {30}, {8}} {
			requireRow(t, answers[i], want...)
		}
	})

	shareMesh(t, m, "a large request is split and rejoined", func(t *testing.T, m *mesh.Mesh) {
		answer := m.Predict("splitting", `{"x": [[1], [2], [3], [4], [5], [6], [7], [8], [9]]}`)
		require.Equal(t, [][]float64{{2}, {4}, {6}, {8}, {10}, {12}, {14}, {16}, {18}}, mesh.Output[[][]float64](t, answer, "y"))
		require.Equal(t, [][]float64{{1, 2, 3, 4}, {5, 6, 7, 8}, {9}}, splitting.runs(t))
	})

	shareMesh(t, m, "a bad request fails alone", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := picky.sendTogether(t, m, rowCalls(1, -1, -2, 4)...)
		require.Equal(t, []float64{1, -1, -2, 4}, runs[0])
		requireRow(t, answers[0], 2)
		mesh.RequireError(t, answers[1], 400, "invalid_input", "-1 is not allowed")
		mesh.RequireError(t, answers[2], 500, "model_failed", "the probe broke")
		requireRow(t, answers[3], 8)
	})

	shareMesh(t, m, "a wrong number of rows never reaches another caller", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := miscounting.sendTogether(t, m, rowCalls(1, -3, 3)...)
		require.Equal(t, []float64{1, -3, 3}, runs[0])
		requireRow(t, answers[0], 2)
		mesh.RequireError(t, answers[1], 500, "model_failed", "was given 1 rows")
		requireRow(t, answers[2], 6)
	})

	shareMesh(t, m, "without batch each request arrives whole", func(t *testing.T, m *mesh.Mesh) {
		answers, runs := whole.sendTogether(t, m, rowCalls(1, -3)...)
		require.Equal(t, [][]float64{{1}, {-3}}, runs)
		require.Equal(t, [][]float64{{-6}, {-6}}, mesh.Output[[][]float64](t, answers[1], "y"))
	})

	shareMesh(t, m, "max_wait ends when the batch is full", func(t *testing.T, m *mesh.Mesh) {
		js := jetStreamOf(t, m)
		var answers []<-chan mesh.Answer
		for x := range 3 {
			awaitLive(t, js, "patient", x)
			answers = append(answers, m.Send("patient", rowOf(x)))
		}
		for x, answer := range answers {
			requireRow(t, <-answer, float64(2*x))
		}
		require.Equal(t, [][]float64{{0, 1, 2}}, patient.runs(t))
	})

	shareMesh(t, m, "an ONNX model whose rows depend on each other is not merged", func(t *testing.T, m *mesh.Mesh) {
		var answers []<-chan mesh.Answer
		for x := range 64 {
			answers = append(answers, m.Send("centre", []string{`{"x": [1, 2, 3, 4]}`, `{"x": [9, 9, 9, 9]}`}[x%2]))
		}
		for _, answer := range answers {
			requireRow(t, <-answer, 0, 0, 0, 0)
		}
	})

	shareMesh(t, m, "a request that ONNX Runtime refuses fails alone", func(t *testing.T, m *mesh.Mesh) {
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
