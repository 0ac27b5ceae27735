package codec_test

import (
	"encoding/base64"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func packed[T tensor.Element](shape tensor.Shape, values ...T) string {
	t := tensor.New("", shape, values)
	return fmt.Sprintf(`{"datatype":"%v","shape":%v,"b64":%q}`, t.Datatype, shape, base64.StdEncoding.EncodeToString(t.Data))
}

func TestPackedArrays(t *testing.T) {
	one, pair, row := tensor.Shape{1}, tensor.Shape{2}, tensor.Shape{1, 2}
	infinity := float32(math.Inf(-1))
	for value, want := range map[string]tensor.Tensor{
		packed(row, 0.1, infinity):                      floats("x", row, 0.1, infinity),
		packed(pair, 0.1, math.Inf(-1)):                 floats("x", row, 0.1, infinity),
		packed[int8](pair, -128, 127):                   floats("x", row, -128, 127),
		packed[bool](tensor.Shape{0, 2}):                floats("x", tensor.Shape{0, 2}),
		packed(pair, -3.0, 1<<62):                       tensor.New("x", row, []int64{-3, 1 << 62}),
		packed[uint64](pair, 1<<53+1, math.MaxInt64):    tensor.New("x", row, []int64{1<<53 + 1, math.MaxInt64}),
		packed[int64](pair, -128, 127):                  tensor.New("x", row, []int8{-128, 127}),
		"[" + packed(pair, 1.0, 2) + ", [3, 4]]":        floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4),
		"[[1, 2], " + packed[float32](pair, 3, 4) + "]": floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4),
		"[" + packed(tensor.Shape{}, 1.0) + ", 2]":      floats("x", row, 1, 2),
	} {
		call, err := codec.DecodePredict(model(input("x", want.Datatype, -1, 2)), "", []byte(`{"x":`+value+`}`))
		require.NoError(t, err, value)
		requireInputs(t, call, want)
	}

	for _, test := range []struct {
		datatype       tensor.Datatype
		value, message string
	}{
		{tensor.FP32, packed(row, 0, 1e39), `input "x" at [0][1]: 1e+39 is out of range for FP32`},
		{tensor.FP16, packed[int32](one, 70000), `70000 is out of range for FP16`},
		{tensor.Int64, packed(one, 0.5), `for INT64, found 0.5`},
		{tensor.Int64, packed(one, math.NaN()), `found NaN`},
		{tensor.Uint64, packed[float64](one, 1<<64), `found 1.8446744073709552e+19`},
		{tensor.Int64, packed[uint64](one, 1<<63), `found 9223372036854775808`},
		{tensor.Uint8, packed[int64](one, -1), `from 0 to 255 for UINT8, found -1`},
		{tensor.Bool, packed[uint8](one, 1), `expected BOOL, found an array of UINT8`},
		{tensor.Bool, `{"datatype":"BOOL","shape":[1],"b64":"Ag=="}`, `has the byte 2`},
		{tensor.FP32, `{"datatype":"FP32","shape":[1000000000],"b64":""}`, `has 0 bytes, but FP32 of shape [1000000000] takes`},
		{tensor.FP32, `{"datatype":"float","shape":[],"b64":""}`, `has the datatype "float"`},
		{tensor.FP32, `{"datatype":"FP32","shape":[],"b64":"?"}`, `illegal base64`},
		{tensor.FP32, `{"b64":"AAAAAA=="}`, `expected a number for FP32`},
		{tensor.FP32, "[[1, 2], " + packed(one, 1.0) + "]", `at [1]: this array has shape [1], but earlier ones have [2]`},
		{tensor.FP32, "[1, " + packed(one, 1.0) + "]", `earlier ones have []`},
	} {
		_, err := codec.DecodePredict(model(input("x", test.datatype, -1, 2)), "", []byte(`{"x":`+test.value+`}`))
		requireError(t, err, infer.InvalidInput, test.message)
	}
}

func TestExactAnswer(t *testing.T) {
	y := floats("y", tensor.Shape{2}, float32(math.Inf(1)), 0.1)
	require.JSONEq(t, `{"model":"m","version":2,"outputs":{"y":`+packed(y.Shape, tensor.Values[float32](y)...)+`,"z":["a"]}}`,
		answer(t, codec.Call{Exact: true}, y, texts("z", tensor.Shape{1}, "a")))
}

func FuzzPacked(f *testing.F) {
	array := packed(tensor.Shape{2}, 1.0, 2)
	for _, value := range []string{array, "[" + array + ",[1,2]]", packed[int8](tensor.Shape{1 << 20, 0}), packed(tensor.Shape{}, true)} {
		f.Add(value, uint8(tensor.FP32))
	}
	f.Fuzz(func(t *testing.T, value string, datatype uint8) {
		v := model(input("x", tensor.Datatype(datatype), -1, -1))
		if !v.Inputs[0].Datatype.Valid() {
			return
		}
		for _, body := range []string{`{"x":` + value + `}`, `[{"x":` + value + `},{"x":` + value + `}]`} {
			requireSoundDecoding(t, len(body), func() (codec.Call, error) {
				call, err := codec.DecodePredict(v, "", []byte(body))
				call.Exact = true
				return call, err
			})
		}
	})
}
