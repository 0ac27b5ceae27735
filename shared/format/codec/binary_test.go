package codec_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func decodeBinary(v *spec.Version, text, data string) (codec.Call, error) {
	return codec.DecodeBinary(v, strconv.Itoa(len(text)), []byte(text+data))
}

func TestBinaryAndJSONInputsMix(t *testing.T) {
	x, city := floats("x", tensor.Shape{1, 2}, 1, 2), texts("city", tensor.Shape{1}, "\xff")
	const text = `{"inputs": [
		{"parameters": {"binary_data_size": 5}, "name": "city", "datatype": "BYTES", "shape": [1], "data": null},
		{"name": "age", "datatype": "INT64", "shape": [1, 1], "data": [7]},
		{"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}]}`
	body := []byte(text + string(city.Data) + string(x.Data))
	call, err := codec.DecodeBinary(tableModel(), strconv.Itoa(len(text)), body)
	require.NoError(t, err)
	clear(body) // APIs use its memory again.
	requireInputs(t, call, city, tensor.New("age", tensor.Shape{1, 1}, []int64{7}), x)
}

func TestBadBinaryBodies(t *testing.T) {
	sized := func(shape string, size int) string {
		return withX(`"shape": ` + shape + `, "parameters": {"binary_data_size": ` + strconv.Itoa(size) + `}`)
	}
	for want, test := range map[string]struct {
		text  string
		bytes int
	}{
		"of 8, but only 7 bytes are left":   {sized("[1, 2]", 8), 7},
		"9 bytes follow the JSON":           {sized("[1, 2]", 8), 9},
		"takes 800000000000 bytes, but 8":   {sized("[100000000000, 2]", 8), 8},
		"too many elements":                 {sized("[4294967296, 4294967296]", 0), 0},
		`"binary_data_size" must be a whol`: {sized("[1, 2]", -8), 8},
		`both "data" and`:                   {withX(`"shape": [1, 2], "data": [1, 2], "parameters": {"binary_data_size": 8}`), 8},
		"must be true or false, not 1":      {`{"inputs": [], "parameters": {"binary_data_output": 1}}`, 0},
		`"z" is BYTES, but`:                 {`{"inputs": [], "outputs": [{"name": "z", "parameters": {"classification": 1}}]}`, 0},
	} {
		_, err := decodeBinary(pairModel(), test.text, strings.Repeat("\x00", test.bytes))
		requireError(t, err, infer.InvalidInput, want)
	}
	for _, size := range []string{"-1", "3", "two"} {
		_, err := codec.DecodeBinary(pairModel(), size, []byte("{}"))
		requireError(t, err, infer.InvalidInput, "has 2 bytes in all")
	}
}

func TestBodyThatIsOnlyData(t *testing.T) {
	data := string(floats("x", nil, 1, 2, 3, 4).Data)
	for _, test := range [][2]tensor.Shape{{{-1, 2}, {2, 2}}, {{-1, -1}, {1, 4}}, {{4}, {4}}, {{-1, -1, 2}, {1, 2, 2}}} {
		call, err := decodeBinary(model(input("x", tensor.FP32, test[0]...)), "", data)
		require.NoError(t, err)
		requireInputs(t, call, floats("x", test[1], 1, 2, 3, 4))
		require.True(t, call.BinaryOutputs)
	}
	call, err := decodeBinary(textModel(), "", "{}")
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{1}, "{}"))

	for want, v := range map[string]*spec.Version{
		"has 3": tableModel(), "do not make": model(input("x", tensor.FP32, -1, 3)), "too much open": model(input("x", tensor.FP32, -1, -1, -1)),
	} {
		_, err := decodeBinary(v, "", data)
		requireError(t, err, infer.InvalidInput, want)
	}
}

func TestRawInput(t *testing.T) {
	for want, test := range map[string]struct {
		datatype string
		shape    []int64
		data     string
	}{
		"negative dimension":     {"FP32", []int64{-1, -1}, "1234"},
		"too many elements":      {"FP32", []int64{math.MaxInt64, 2}, ""},
		"33 dimensions":          {"FP32", make([]int64, 33), ""},
		"unknown datatype":       {"FLOAT", nil, ""},
		"element 0 is cut short": {"BYTES", []int64{1}, "\xff\xff\xff\xffa"},
	} {
		_, err := codec.RawInput(pairModel(), "x", test.datatype, test.shape, []byte(test.data))
		requireError(t, err, infer.InvalidInput, want)
	}
}

func TestBinaryAnswer(t *testing.T) {
	y, z := floats("y", tensor.Shape{0}), texts("z", tensor.Shape{1}, "a")
	encode := func(members string) codec.Answer {
		call, err := codec.DecodeV2(pairModel(), []byte(`{"inputs": [], "parameters": {"binary_data_output": true}`+members+`}`))
		require.NoError(t, err)
		encoded, err := codec.EncodeAnswer(nil, call, "m", 1, []tensor.Tensor{y, z})
		require.NoError(t, err)
		return encoded
	}
	both := encode("")
	require.JSONEq(t, `{"model_name": "m", "model_version": "1", "outputs": [
		{"name": "y", "datatype": "FP32", "shape": [0], "parameters": {"binary_data_size": 0}},
		{"name": "z", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 5}}]}`, string(both.Body[:both.JSONSize]))
	require.Equal(t, z.Data, both.Body[both.JSONSize:])

	empty := encode(`, "outputs": [{"name": "y"}]`)
	require.Len(t, empty.Body, empty.JSONSize)

	plain := encode(`, "outputs": [{"name": "z", "parameters": {"binary_data": false}}]`)
	require.Zero(t, plain.JSONSize)
	require.NotContains(t, string(plain.Body), "parameters")
}

func TestSetParameters(t *testing.T) {
	var call codec.Call
	require.NoError(t, call.SetParameters(map[string]any{"timeout": 1500, "priority": 1, "triton_a": true, "sequence_id": uint64(math.MaxUint64)}))
	require.Equal(t, 1500*time.Microsecond, call.Timeout)
	require.Equal(t, infer.Parameters(`{"sequence_id":18446744073709551615}`), call.Parameters)
	requireError(t, call.SetParameters(map[string]any{"timeout": -1}), infer.InvalidInput, "in microseconds")
}

func FuzzBinary(f *testing.F) {
	f.Add(withX(`"shape": [1, 2], "parameters": {"binary_data_size": 8}`), "12345678")
	f.Add(`{"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 5}}],
		"outputs": [{"name": "y", "parameters": {"classification": 2, "binary_data": true}}]}`, "\x01\x00\x00\x00a")
	f.Add("", "12345678")
	models := []*spec.Version{pairModel(), textModel(), tableModel(), model(input("x", tensor.Bool, 0, -1)), model(input("x", tensor.FP16))}
	f.Fuzz(func(t *testing.T, text, data string) {
		for _, v := range models {
			call, err := decodeBinary(v, text, data)
			requireSound(t, call, err)
		}
	})
}
