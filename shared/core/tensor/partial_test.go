package tensor_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestPartialPicksRowsOfTheWhole(t *testing.T) {
	whole := tensor.Partial{Tensor: tensor.NewBytes("t", tensor.Shape{4, 2}, []string{"a", "", "bb", "b", "ccc", "c", "", "d"})}
	require.Equal(t, 4, whole.AllRows())
	has := []bool{false, true, true, true}
	part := tensor.Partial{Tensor: whole.Pick(has), Has: has}
	require.Equal(t, 3, part.Rows())
	require.Equal(t, 4, part.AllRows())
	require.Equal(t, whole.WholeShape(), part.WholeShape())
	require.Equal(t, tensor.NewBytes("t", tensor.Shape{2, 2}, []string{"bb", "b", "", "d"}), part.Pick([]bool{false, true, false, true}))
	none := part.Pick(make([]bool, 4))
	require.Equal(t, tensor.Shape{0, 2}, none.Shape)
	require.NoError(t, none.Validate())
}

func TestRowDataOfScalarsAndEmptyTensors(t *testing.T) {
	require.Equal(t, [][]byte{{7}}, tensor.New("t", tensor.Shape{}, []uint8{7}).RowData())
	require.Equal(t, [][]byte{{1, 2}, {3, 4}}, tensor.New("t", tensor.Shape{2, 2}, []uint8{1, 2, 3, 4}).RowData())
	require.Empty(t, tensor.New("t", tensor.Shape{0, 2}, []uint8{}).RowData())
	require.Len(t, tensor.New("t", tensor.Shape{3, 0}, []uint8{}).RowData(), 3)
}
