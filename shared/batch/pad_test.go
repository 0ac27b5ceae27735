package batch_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

func padded(inputs ...string) *spec.Batch {
	merge := &spec.Batch{MaxRows: 32, Pad: map[string]float64{}}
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
	require.Equal(t, [][]float32{merged, {4}, merged}, r.seen(), "one extra run shows that the output follows the length")
}

func TestSizeThatEqualsTheLengthByChanceIsNotCut(t *testing.T) {
	r := newRig(version(-1, -1), padded("x"), func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		rows := b.Inputs[0].Rows()
		return []tensor.Tensor{tensor.New("y", tensor.Shape{rows, 3}, make([]float32, rows*3))}, nil
	})
	short := row(4)
	r.handle(t, row(1, 2, 3), short)
	require.Equal(t, tensor.Shape{1, 3}, short.outputs(t)[0].Shape)
}

func TestOtherDimensionsAreNoEvidenceOfTheLength(t *testing.T) {
	block := func(length, width int) *call {
		return newCall(tensor.New("x", tensor.Shape{1, length, width}, make([]float32, length*width)))
	}
	calls := []*call{block(1, 1), block(1, 2), block(2, 2)}
	newRig(version(-1, -1, -1), padded("x"), echo).handle(t, calls...)
	requireEchoed(t, calls...)
}

func TestOutputThatAShortRunLacksIsNotGuessedAt(t *testing.T) {
	v := version(-1, -1)
	v.Outputs[0].Optional = true
	r := newRig(v, padded("x"), func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if b.Inputs[0].Shape[1] == 1 {
			return nil, nil
		}
		return echo(ctx, b)
	})
	short, long := row(1), row(2, 3)
	r.handle(t, short, long)
	require.Empty(t, short.outputs(t))
	requireEchoed(t, long)
}

func TestShortTextsDoNotPayForALongOne(t *testing.T) {
	for gpu, want := range map[*spec.GPU][]tensor.Shape{nil: {{4, 12}, {1, 400}, {1, 500}}, {}: {{4, 12}, {2, 500}}} {
		v := version(-1, -1)
		v.GPU = gpu
		r := newRig(v, padded("x"), echo)
		r.handle(t, row(1))
		var calls []*call
		for _, length := range []int{500, 10, 12, 400, 9, 11} {
			calls = append(calls, row(slices.Repeat([]float32{1}, length)...))
		}
		r.handle(t, calls...)
		requireEchoed(t, calls...)
		var shapes []tensor.Shape
		for _, b := range r.batches[1:] {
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
