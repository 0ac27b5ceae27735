package batch_test

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

type gatherer struct{ runner }

func (gatherer) Gathers() bool { return true }

func TestLargeRowsAreNotJoinedForARunnerThatCopiesThem(t *testing.T) {
	for width, wantPieces := range map[int]int{4: 0, 100_000: 3} {
		var pieces [][]byte
		model := gatherer{func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
			require.Equal(t, tensor.Shape{3, width}, b.Inputs[0].Shape)
			if b.Pieces != nil {
				pieces = b.Pieces[0]
				b.Inputs[0].Data = bytes.Join(pieces, nil)
			}
			return echo(ctx, b)
		}}
		var calls []*call
		for i := range 3 {
			calls = append(calls, row(slices.Repeat([]float32{float32(i)}, width)...))
		}
		r := rig{Handler: batch.New(version(-1, width), &spec.Batch{MaxRows: 8}, model, quiet)}
		r.handle(t, calls...)
		requireEchoed(t, calls...)
		require.Len(t, pieces, wantPieces)
		for i, piece := range pieces {
			require.Same(t, &calls[i].Inputs[0].Data[0], &piece[0])
		}
	}
}
