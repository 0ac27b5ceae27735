package batch_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

func padded(inputs ...string) *spec.Batch {
	merge := &spec.Batch{MaxRows: 32, Pad: map[string]float64{}, Trim: map[string][]int{"y": {1}}}
	for _, name := range inputs {
		merge.Pad[name] = -1
	}
	return merge
}

func TestPaddingIsCutFromOutputs(t *testing.T) {
	r := newRig(version(-1, -1), padded("x"), echo)
	for range 2 {
		calls := []*call{row(1, 2, 3), row(4), row(5, 6)}
		r.handle(t, calls...)
		requireEchoed(t, calls...)
	}
	merged := []float32{4, -1, -1, 5, 6, -1, 1, 2, 3}
	require.Equal(t, [][]float32{merged, merged}, r.seen())
}

func TestSizeThatEqualsTheLengthByChanceIsNotCut(t *testing.T) {
	merge := padded("x")
	merge.Trim["y"] = nil
	r := newRig(version(-1, -1), merge, func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		rows := b.Inputs[0].Rows()
		return []tensor.Tensor{tensor.New("y", tensor.Shape{rows, 3}, make([]float32, rows*3))}, nil
	})
	short := row(4)
	r.handle(t, row(1, 2, 3), short)
	require.Equal(t, tensor.Shape{1, 3}, short.outputs(t)[0].Shape)
	require.Len(t, r.batches, 1)
}

func TestOnlyListedDimensionsAreCut(t *testing.T) {
	block := func(length, width int) *call {
		return newCall(tensor.New("x", tensor.Shape{1, length, width}, make([]float32, length*width)))
	}
	calls := []*call{block(1, 1), block(1, 2), block(2, 2)}
	newRig(version(-1, -1, -1), padded("x"), echo).handle(t, calls...)
	requireEchoed(t, calls...)
}

func TestOutputOfAnotherLengthHoldsNoFiller(t *testing.T) {
	for name, length := range map[string]func(int) int{
		"half":      func(n int) int { return n / 2 },
		"one more":  func(n int) int { return n + 1 },
		"at most 8": func(n int) int { return min(n, 8) },
	} {
		model := func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
			shape := tensor.Shape{b.Inputs[0].Rows(), length(b.Inputs[0].Shape[1])}
			return []tensor.Tensor{tensor.New("y", shape, make([]float32, shape.Elements()))}, nil
		}
		undeclared, misdeclared := padded("x"), padded("x")
		undeclared.Trim = nil
		for _, merge := range []*spec.Batch{undeclared, misdeclared} {
			r := newRig(version(-1, -1), merge, model)
			for _, lengths := range [][]int{{2, 4}, {20}, {2, 4, 4, 6}, {7, 9}} {
				var calls []*call
				for _, n := range lengths {
					calls = append(calls, row(make([]float32, n)...))
				}
				r.handle(t, calls...)
				for i, n := range lengths {
					require.Equal(t, tensor.Shape{1, length(n)}, calls[i].outputs(t)[0].Shape, name)
				}
			}
		}
	}
}

func TestOnlyEqualLengthsMergeWhereAnOutputsLengthIsUnknown(t *testing.T) {
	merge := padded("x")
	merge.Trim = nil
	r := newRig(version(-1, -1), merge, echo)
	r.handle(t, row(1), row(2, 2), row(3))
	require.Equal(t, [][]float32{{1, 3}, {2, 2}}, r.seen())
}

func TestShortTextsDoNotPayForALongOne(t *testing.T) {
	for gpu, want := range map[*spec.GPU][]tensor.Shape{nil: {{4, 12}, {1, 400}, {1, 500}}, {}: {{4, 12}, {2, 500}}} {
		v := version(-1, -1)
		v.GPU = gpu
		r := newRig(v, padded("x"), echo)
		var calls []*call
		for _, length := range []int{500, 10, 12, 400, 9, 11} {
			calls = append(calls, row(slices.Repeat([]float32{1}, length)...))
		}
		r.handle(t, calls...)
		requireEchoed(t, calls...)
		var shapes []tensor.Shape
		for _, b := range r.batches {
			shapes = append(shapes, b.Inputs[0].Shape)
		}
		require.Equal(t, want, shapes)
	}
}

func TestRequestWithTwoLengthsIsNotPadded(t *testing.T) {
	v := version(-1, -1)
	v.Inputs = append(v.Inputs, floats("other", -1, -1))
	pair := func(values ...float32) *call {
		return newCall(row(values...).Inputs[0], tensor.New("other", tensor.Shape{1, 3}, make([]float32, 3)))
	}
	calls := []*call{pair(1), pair(2, 2), pair(3), pair(4, 4, 4)}
	r := newRig(v, padded("x", "other"), echo)
	r.handle(t, calls...)
	requireEchoed(t, calls...)
	require.Equal(t, [][]float32{{1, 3}, {2, 2}, {4, 4, 4}}, r.seen())
}

func TestMayMergeForetellsWhatTheHandlerMerges(t *testing.T) {
	v := version(-1, -1)
	v.Parameters = `{"k":1}`
	with := func(c *call, parameters infer.Parameters) *call {
		c.Parameters = parameters
		return c
	}
	plain, pad := &spec.Batch{MaxRows: 4}, map[string]float64{"x": 0}
	for name, test := range map[string]struct {
		merge  *spec.Batch
		other  *call
		merges bool
	}{
		"alike":                    {plain, row(2), true},
		"no batching":              {nil, row(2), false},
		"longer":                   {plain, row(2, 3), false},
		"padded":                   {&spec.Batch{MaxRows: 4, Pad: pad, Trim: map[string][]int{"y": {1}}}, row(2, 3), true},
		"padding cannot be undone": {&spec.Batch{MaxRows: 4, Pad: pad}, row(2, 3), false},
		"other parameters":         {plain, with(row(2), `{"k":2}`), false},
		"the model's parameters":   {plain, with(row(2), `{"k":1}`), true},
	} {
		first, rule, r := row(1), batch.NewRule(v, test.merge), newRig(v, test.merge, echo)
		require.Equal(t, test.merges, rule.MayMerge(&first.Request, &test.other.Request), name)
		r.handle(t, first, test.other)
		require.Equal(t, test.merges, len(r.batches) == 1, name)
	}
	rule := batch.NewRule(v, plain)
	require.True(t, rule.MayMerge(&row(1).Request, &infer.Request{}), "inputs that are not at hand")
	require.False(t, rule.MayMerge(&row(1).Request, &infer.Request{Parameters: `{"k":2}`}))
}
