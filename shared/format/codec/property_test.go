package codec_test

import (
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// drawTensor draws a tensor "x" of any datatype, whose floats are finite.
func drawTensor(t *rapid.T) tensor.Tensor {
	x := tensor.Tensor{
		Name:     "x",
		Datatype: tensor.Datatype(rapid.IntRange(int(tensor.Bool), int(tensor.BF16)).Draw(t, "datatype")),
		Shape:    rapid.SliceOfN(rapid.IntRange(0, 3), 0, 4).Draw(t, "shape"),
	}
	size := x.Datatype.Size()
	element := rapid.SliceOfN(rapid.Byte(), size, size).Filter(func(data []byte) bool {
		value := tensor.Tensor{Datatype: x.Datatype, Data: data}.Float64s()[0]
		return !math.IsNaN(value) && !math.IsInf(value, 0)
	})
	for range x.Shape.Elements() {
		switch {
		case x.Datatype == tensor.Bool:
			x.Data = append(x.Data, rapid.ByteMax(1).Draw(t, "bool"))
		case x.Datatype != tensor.Bytes:
			x.Data = append(x.Data, element.Draw(t, "number")...)
		case rapid.Bool().Draw(t, "is text"):
			x.Data = tensor.AppendElement(x.Data, rapid.String().Draw(t, "text"))
		default:
			x.Data = tensor.AppendElement(x.Data, rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		}
	}
	return x
}

// asRequest turns an answer into the request that has its outputs as inputs.
func asRequest(t require.TestingT, form codec.Form, answer string) []byte {
	var parsed struct{ Outputs json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(answer), &parsed))
	if form == codec.V2 {
		return []byte(`{"inputs":` + string(parsed.Outputs) + `}`)
	}
	return parsed.Outputs
}

func TestAnswersReadBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := drawTensor(t)
		for _, form := range []codec.Form{codec.Predict, codec.V2} {
			body := asRequest(t, form, answer(t, codec.Call{Form: form}, x))
			call, err := codec.Decode(model(input("x", x.Datatype, x.Shape...)), "", body)
			require.NoError(t, err)
			require.Equal(t, form, call.Form)
			requireInputs(t, call, x)
		}
	})
}

func TestEveryHalfReadsBackExactly(t *testing.T) {
	for _, datatype := range []tensor.Datatype{tensor.FP16, tensor.BF16} {
		var halves []uint16
		for bits := range 1 << 16 {
			if value := float64(datatype.FromHalf(uint16(bits))); !math.IsNaN(value) && !math.IsInf(value, 0) {
				halves = append(halves, uint16(bits))
			}
		}
		x := tensor.New("x", tensor.Shape{len(halves)}, halves)
		x.Datatype = datatype
		call, err := codec.Decode(model(input("x", datatype, -1)), "", asRequest(t, codec.Predict, answer(t, codec.Call{}, x)))
		require.NoError(t, err)
		requireInputs(t, call, x)
	}
}

// requireExactNumber compares the reading of a JSON number with strconv's and math/big's.
func requireExactNumber(t require.TestingT, text string) {
	read := func(datatype tensor.Datatype) (codec.Call, error) {
		return codec.DecodePredict(model(input("x", datatype)), "", []byte(`{"x":`+text+`}`))
	}
	for _, datatype := range []tensor.Datatype{tensor.FP32, tensor.FP64} {
		want, overflow := strconv.ParseFloat(text, 8*datatype.Size())
		call, err := read(datatype)
		require.Equal(t, overflow == nil, err == nil, "%s as %v: %v", text, datatype, err)
		if err == nil {
			requireInputs(t, call, tensor.FromFloat64s("x", datatype, nil, []float64{want}))
		}
	}
	exact, ok := new(big.Rat).SetString(text)
	require.True(t, ok, text)
	call, err := read(tensor.Int64)
	require.Equal(t, exact.IsInt() && exact.Num().IsInt64(), err == nil, "%s as INT64: %v", text, err)
	if err == nil {
		requireInputs(t, call, tensor.New("x", nil, []int64{exact.Num().Int64()}))
	}
}

const numberPattern = `-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,22})?([eE][-+]?[0-9]{1,3})?`

func TestNumbersAreReadExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requireExactNumber(t, rapid.StringMatching(numberPattern).Draw(t, "number"))
	})
}

// Numbers next to half way between two float32s are where rounding twice goes wrong.
func TestNumbersNearATieAreReadExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		below := rapid.Float32Range(1e-4, 1e30).Draw(t, "below")
		tie := (float64(below) + float64(math.Nextafter32(below, math.MaxFloat32))) / 2
		for digits := 13; digits <= 20; digits++ {
			text := strconv.FormatFloat(tie, 'e', digits, 64)
			requireExactNumber(t, text)
			requireExactNumber(t, strings.Replace(text, "e", "1e", 1))
		}
	})
}
