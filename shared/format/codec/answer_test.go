package codec_test

import (
	"cmp"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// answer is the JSON, without any binary tensors after it.
func answer(t require.TestingT, call codec.Call, outputs ...tensor.Tensor) string {
	body, err := codec.EncodeAnswer(nil, call, "m", 2, outputs)
	require.NoError(t, err)
	return string(body.Body[:cmp.Or(body.JSONSize, len(body.Body))])
}

func TestPredictAnswer(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for want, output := range map[string]tensor.Tensor{
		`[[0.1,1],[1e-7,3e+38]]`:       floats("y", tensor.Shape{2, 2}, 0.1, 1, 1e-7, 3e38),
		`[0.30000000000000004,-2]`:     tensor.New("y", tensor.Shape{2}, []float64{0.30000000000000004, -2}),
		`[null,null,null]`:             tensor.New("y", tensor.Shape{3}, []float64{nan, inf, -inf}),
		`[0.1,65500,6e-8,null]`:        tensor.FromFloat64s("y", tensor.FP16, tensor.Shape{4}, []float64{0.1, 65504, 0x1p-24, inf}),
		`[0.1,-3.14]`:                  tensor.FromFloat64s("y", tensor.BF16, tensor.Shape{2}, []float64{0.1, -math.Pi}),
		`[0,255]`:                      tensor.New("y", tensor.Shape{2}, []uint8{0, 255}),
		`-9223372036854775808`:         tensor.New("y", tensor.Shape{}, []int64{math.MinInt64}),
		`[true,false]`:                 tensor.New("y", tensor.Shape{2}, []bool{true, false}),
		`["é\"\u0000",{"b64":"/w=="}]`: texts("y", tensor.Shape{2}, "é\"\x00", "\xff"),
		`[]`:                           floats("y", tensor.Shape{0, 3}),
		`[[],[]]`:                      floats("y", tensor.Shape{2, 0, 3}),
	} {
		require.Equal(t, `{"model":"m","version":2,"outputs":{"y":`+want+`}}`, answer(t, codec.Call{}, output))
	}
}

func TestContentTypeDecidesOnBase64(t *testing.T) {
	for contentType, want := range map[string]string{
		"image/png": `[{"b64":"aGk="}]`, "text/csv; charset=utf-8": `["hi"]`, "application/geo+json": `["hi"]`, "": `["hi"]`,
	} {
		v := textModel()
		v.Outputs[1].ContentType = contentType
		call, err := codec.Decode(v, "", []byte("a"))
		require.NoError(t, err)
		require.Contains(t, answer(t, call, texts("z", tensor.Shape{1}, "hi")), `"z":`+want)
	}
}

func TestV2Answer(t *testing.T) {
	y, z := floats("y", tensor.Shape{2, 1}, 0.5, 2), texts("z", tensor.Shape{2}, "a", "\xff")
	const yText = `{"name":"y","datatype":"FP32","shape":[2,1],"data":[0.5,2]}`
	const zText = `{"name":"z","datatype":"BYTES","shape":[2],"data":["a",{"b64":"/w=="}]}`
	require.Equal(t, `{"model_name":"m","model_version":"2","id":"\"7","outputs":[`+yText+`,`+zText+`]}`,
		answer(t, codec.Call{Form: codec.V2, ID: `"7`}, y, z))
	require.Equal(t, `{"model_name":"m","model_version":"2","outputs":[`+zText+`,`+yText+`]}`,
		answer(t, codec.Call{Form: codec.V2, Outputs: []string{"z", "y"}}, y, floats("other", tensor.Shape{0}), z))
	require.Contains(t, answer(t, codec.Call{Form: codec.V2}, floats("y", tensor.Shape{}, 1)), `"shape":[],"data":[1]`)
}

func TestAnAnswerOverwritesTheSpareMemory(t *testing.T) {
	body, err := codec.EncodeAnswer([]byte("a request"), codec.Call{}, "m", 1, nil)
	require.NoError(t, err)
	require.Equal(t, `{"model":"m","version":1,"outputs":{}}`, string(body.Body))
}

func TestAnswersThatCannotBeWritten(t *testing.T) {
	_, err := codec.EncodeAnswer(nil, codec.Call{}, "m", 1, []tensor.Tensor{floats("y", tensor.Shape{2}, 1)})
	requireError(t, err, infer.ModelFailed, "takes 8 bytes, but 4 were given")
	_, err = codec.EncodeAnswer(nil, codec.Call{}, "m", 1, []tensor.Tensor{floats("y", tensor.Shape{1 << 40, 0})})
	requireError(t, err, infer.TooLarge, "empty arrays")
}

func TestRawOutput(t *testing.T) {
	const plain, png = "text/plain; charset=utf-8", "\x89PNG\r\n\x1a\n\x00"
	for _, test := range []struct{ declared, content, want string }{
		{"text/html", "<b>", "text/html"},
		{"", png, "image/png"},
		{"image/*", png, "image/png"},
		{"", "BMW", plain},
		{"", "", plain},
		{"", "<html><script>alert(1)</script>", plain},
		{"", `<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"/>`, plain},
		{"", "<html>\xff", rawType},
		{"", "%PDF-1.7\n\xe2\xe3", rawType},
	} {
		body, contentType, err := codec.RawOutput(tensor.Info{ContentType: test.declared}, texts("z", tensor.Shape{1, 1}, test.content))
		require.NoError(t, err)
		require.Equal(t, test.content, string(body))
		require.Equal(t, test.want, contentType, test.content)
	}
	for want, output := range map[string]tensor.Tensor{
		"0.1":                  floats("y", tensor.Shape{1}, 0.1),
		"-Infinity":            floats("y", tensor.Shape{}, float32(math.Inf(-1))),
		"18446744073709551615": tensor.New("y", tensor.Shape{1}, []uint64{math.MaxUint64}),
		"true":                 tensor.New("y", tensor.Shape{1}, []bool{true}),
	} {
		body, contentType, err := codec.RawOutput(tensor.Info{}, output)
		require.NoError(t, err)
		require.Equal(t, want, string(body))
		require.Equal(t, plain, contentType)
	}
	_, _, err := codec.RawOutput(tensor.Info{}, floats("y", tensor.Shape{2}, 1, 2))
	requireError(t, err, infer.InvalidInput, `output "y" has 2 (shape [2])`)
}
