package tensor_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestPiecesAreTheBinaryFormWithoutACopy(t *testing.T) {
	tensors := []tensor.Tensor{
		tensor.New("odd", tensor.Shape{3}, []uint8{1, 2, 3}),
		tensor.New("empty", tensor.Shape{0, 2}, []float32{}),
		tensor.New("x", tensor.Shape{1, 2}, []float64{1, 2}),
	}
	for count := range len(tensors) + 1 {
		for before := range 9 {
			pieces := tensor.BinaryPieces(make([]byte, before), tensors[:count])
			require.Equal(t, tensor.AppendBinary(make([]byte, before), tensors[:count]), bytes.Join(pieces, nil))
		}
	}
	require.Same(t, &tensors[0].Data[0], &tensor.BinaryPieces(nil, tensors)[1][0])
}

func TestDataInPiecesHasTheSameBinaryForm(t *testing.T) {
	x, y := tensor.New("x", tensor.Shape{3}, []uint8{1, 2, 3}), tensor.New("y", tensor.Shape{2}, []float64{1, 2})
	want, data := tensor.AppendBinary(nil, []tensor.Tensor{x, y}), [][][]byte{{x.Data[:1], nil, x.Data[1:]}, {y.Data[:8], y.Data[8:]}}
	x.Data, y.Data = nil, nil
	require.Equal(t, want, bytes.Join(tensor.GatherBinary(nil, []tensor.Tensor{x, y}, data), nil))
}
