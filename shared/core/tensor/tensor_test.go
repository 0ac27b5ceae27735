package tensor_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func drawTensor(t *rapid.T) tensor.Tensor {
	datatype := tensor.Datatype(rapid.IntRange(int(tensor.Bool), int(tensor.BF16)).Draw(t, "datatype"))
	shape := tensor.Shape(rapid.SliceOfN(rapid.IntRange(0, 4), 1, 3).Draw(t, "shape"))
	name, n := rapid.String().Draw(t, "name"), shape.Elements()
	if datatype == tensor.Bytes {
		return tensor.NewBytes(name, shape, rapid.SliceOfN(rapid.String(), n, n).Draw(t, "elements"))
	}
	size := n * datatype.Size()
	data := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "data")
	return tensor.Tensor{Name: name, Datatype: datatype, Shape: shape, Data: data}
}

func TestBinaryFormRoundTripsAndRefusesEveryPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := []tensor.Tensor{drawTensor(t), drawTensor(t)}
		encoded := tensor.AppendBinary(nil, want)
		require.LessOrEqual(t, len(encoded), tensor.BinarySize(want))
		got, rest, err := tensor.CutBinary(encoded)
		require.NoError(t, err)
		require.Empty(t, rest)
		require.Equal(t, want, got)
		for n := range encoded {
			_, _, err := tensor.CutBinary(encoded[:n])
			require.Error(t, err)
		}
	})
}

func TestSplitRowsAndJoinRowsAreInverse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := drawTensor(t)
		cut := rapid.IntRange(0, whole.Rows()).Draw(t, "cut")
		parts := whole.SplitRows([]int{cut, whole.Rows() - cut})
		require.NoError(t, parts[0].Validate())
		require.NoError(t, parts[1].Validate())
		joined, err := tensor.JoinRows(parts)
		require.NoError(t, err)
		require.Equal(t, whole, joined)
	})
}

func TestValidateNamesTheCause(t *testing.T) {
	for want, bad := range map[string]tensor.Tensor{
		"negative dimension":        {Datatype: tensor.FP32, Shape: tensor.Shape{-1}},
		"too many elements":         {Datatype: tensor.FP32, Shape: tensor.Shape{1 << 32, 1 << 32}},
		"takes 8 bytes, but 3":      {Datatype: tensor.FP32, Shape: tensor.Shape{2}, Data: []byte{1, 2, 3}},
		"element 0 is cut short":    {Datatype: tensor.Bytes, Shape: tensor.Shape{1}, Data: []byte{9, 0, 0, 0, 1}},
		"takes 2 elements, but 1":   {Datatype: tensor.Bytes, Shape: tensor.Shape{2}, Data: []byte{0, 0, 0, 0}},
		"has unknown datatype(200)": {Datatype: 200},
	} {
		require.ErrorContains(t, bad.Validate(), want)
	}
}

func TestValuesReadsUnalignedData(t *testing.T) {
	aligned := tensor.New("x", tensor.Shape{2}, []float64{1.5, -2})
	shifted := aligned
	shifted.Data = append([]byte{0}, aligned.Data...)[1:]
	require.Equal(t, []float64{1.5, -2}, tensor.Values[float64](shifted))
}

func TestFloat64sRoundTripInEveryNumericType(t *testing.T) {
	for d := tensor.Uint8; d.Valid(); d++ {
		if d != tensor.Bytes {
			values := []float64{0, 1, 100}
			require.Equal(t, values, tensor.FromFloat64s("x", d, tensor.Shape{3}, values).Float64s(), d)
		}
	}
}

func TestBF16RoundsTiesToEven(t *testing.T) {
	require.Equal(t, uint16(0x3f80), tensor.BF16.ToHalf(math.Float32frombits(0x3f808000)))
	require.Equal(t, uint16(0x3f82), tensor.BF16.ToHalf(math.Float32frombits(0x3f818000)))
	require.True(t, math.IsNaN(float64(tensor.BF16.FromHalf(tensor.BF16.ToHalf(float32(math.NaN()))))))
}
