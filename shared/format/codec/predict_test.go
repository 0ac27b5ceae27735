package codec_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestObjectIsJSONUnderAnyOtherType(t *testing.T) {
	for _, contentType := range []string{"", curlType, jsonType, "text/plain", "Application/JSON; charset=utf-8"} {
		call, err := codec.DecodePredict(textModel(), contentType, []byte(` {"text": ["a", "b\n\u00e9"], "text_pair": null}`))
		require.NoError(t, err)
		requireInputs(t, call, texts("text", tensor.Shape{2}, "a", "b\né"))
	}
}

func TestShapesAreCompletedFromTheSignature(t *testing.T) {
	for _, test := range []struct {
		signature tensor.Shape
		value     string
		want      tensor.Shape
	}{
		{tensor.Shape{-1, 2}, `[[1,2],[3,4]]`, tensor.Shape{2, 2}},
		{tensor.Shape{-1, 2}, `[1,2]`, tensor.Shape{1, 2}},
		{tensor.Shape{1, 2}, `[1,2]`, tensor.Shape{1, 2}},
		{tensor.Shape{-1, -1}, `[1,2,3]`, tensor.Shape{1, 3}},
		{tensor.Shape{-1}, `1`, tensor.Shape{1}},
		{tensor.Shape{-1}, `[1,2]`, tensor.Shape{2}},
		{tensor.Shape{}, `1`, tensor.Shape{}},
		{tensor.Shape{-1, 1}, `1`, tensor.Shape{1, 1}},
		{tensor.Shape{-1, 1}, `[1,2,3]`, tensor.Shape{3, 1}},
		{tensor.Shape{-1, 3, 2}, `[]`, tensor.Shape{0, 3, 2}},
		{tensor.Shape{-1, -1}, `[]`, tensor.Shape{0, 0}},
		{tensor.Shape{1, -1}, `[]`, tensor.Shape{1, 0}},
		{tensor.Shape{-1, -1, 4}, `[[],[]]`, tensor.Shape{2, 0, 4}},
		// What cannot fit stays as it was sent.
		{tensor.Shape{-1, 2}, `[1,2,3,4]`, tensor.Shape{4}},
		{tensor.Shape{-1, 2}, `1`, tensor.Shape{}},
		{tensor.Shape{-1, 2, 2}, `[1,2]`, tensor.Shape{2}},
		{tensor.Shape{-1}, `[[1]]`, tensor.Shape{1, 1}},
	} {
		call, err := codec.DecodePredict(model(input("x", tensor.FP32, test.signature...)), "", []byte(`{"x":`+test.value+`}`))
		require.NoError(t, err)
		require.NoError(t, call.Inputs[0].Validate())
		require.Equal(t, test.want, call.Inputs[0].Shape, "%s for %v", test.value, test.signature)
	}
}

func TestRawFile(t *testing.T) {
	for _, test := range []struct{ contentType, body string }{
		{"image/png", "\x89PNG\r\n\x1a\n\x00"},
		{jsonType, "\x89PNG"},
		{curlType, "a=b&c"},
		{"", "\xff\xfeh\x00i\x00"},
		{"", "\ufeffhello"},
		{"", `{\rtf1 text: hi}`},
		{"", "{{name}} is here"},
		{"", "[1] A citation"},
		{"", "[] is empty"},
		{"", "'tis"},
		{"", "# Notes\n```json\n{\"colour\": 1}\n```"},
		{jsonType, `[1, 2]`},
		{rawType, `{"text": "hi"}`},
		{rawType, `{"text": `},
	} {
		call, err := codec.DecodePredict(textModel(), test.contentType, []byte(test.body))
		require.NoError(t, err, test.body)
		requireInputs(t, call, texts("text", tensor.Shape{1}, test.body))
	}
	for _, shape := range []tensor.Shape{{}, {1, 1}} {
		call, err := codec.DecodePredict(model(input("f", tensor.Bytes, shape...)), "", []byte("a"))
		require.NoError(t, err)
		requireInputs(t, call, texts("f", shape, "a"))
	}
}

func TestEmptyBodySuitsAModelThatNeedsNoInput(t *testing.T) {
	call, err := codec.DecodePredict(model(optional(input("seed", tensor.Int64))), "", nil)
	require.NoError(t, err)
	require.Empty(t, call.Inputs)
}

func TestRecordsAreRows(t *testing.T) {
	call, err := codec.DecodePredict(tableModel(), curlType,
		[]byte(`[{"age": 30, "city": "Oslo", "x": [1, 2]}, {"x": [3, 4], "city": {"b64": "/w=="}, "age": 41.0}]`))
	require.NoError(t, err)
	requireInputs(t, call, tensor.New("age", tensor.Shape{2, 1}, []int64{30, 41}),
		texts("city", tensor.Shape{2}, "Oslo", "\xff"), floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4))

	call, err = codec.DecodePredict(tableModel(), "", []byte(`[]`))
	require.NoError(t, err)
	requireInputs(t, call, tensor.New[int64]("age", tensor.Shape{0, 1}, nil), texts("city", tensor.Shape{0}))

	call, err = codec.DecodePredict(textModel(), "", []byte(`[{"text": "a", "text_pair": null}]`))
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{1}, "a"))

	// Two records never pass for the two columns of one row.
	call, err = codec.DecodePredict(pairModel(), "", []byte(`[{"x": 1}, {"x": 2}]`))
	require.NoError(t, err)
	require.Error(t, pairModel().CheckRequest(&infer.Request{Inputs: call.Inputs}))
}

func TestElements(t *testing.T) {
	shape := tensor.Shape{3}
	nan, inf := math.NaN(), math.Inf(1)
	for _, test := range []struct {
		value string
		want  tensor.Tensor
	}{
		{`[true, false, true]`, tensor.New("x", shape, []bool{true, false, true})},
		{`[-128, 127, -0]`, tensor.New("x", shape, []int8{-128, 127, 0})},
		{`[1.0, 2.5e1, 2500E-1]`, tensor.New("x", shape, []uint8{1, 25, 250})},
		{`[-9223372036854775808, 9007199254740993.0, 0e999999999999999999999]`, tensor.New("x", shape, []int64{math.MinInt64, 1<<53 + 1, 0})},
		{`[18446744073709551615, 1e19, 1.000000000000000000000000]`, tensor.New("x", shape, []uint64{math.MaxUint64, 1e19, 1})},
		{`[NaN, null, -Infinity]`, tensor.New("x", shape, []float64{nan, nan, -inf})},
		{`[Infinity, 3.4028235e38, 1e-99]`, floats("x", shape, float32(inf), math.MaxFloat32, 0)},
		{`[65504, -0.1, Infinity]`, tensor.FromFloat64s("x", tensor.FP16, shape, []float64{65504, -0.1, inf})},
		{`[{"b64": "+/8="}, {"b64": "-_8"}, {"b64": "+\/\n8=\n"}]`, texts("x", shape, "\xfb\xff", "\xfb\xff", "\xfb\xff")},
		{`["", {"b64": ""}, "\ud83d\ude00"]`, texts("x", shape, "", "", "😀")},
	} {
		call, err := codec.DecodePredict(model(input("x", test.want.Datatype, -1)), "", []byte(`{"x":`+test.value+`}`))
		require.NoError(t, err, test.value)
		requireInputs(t, call, test.want)
	}
}

func TestBadElements(t *testing.T) {
	for _, test := range []struct {
		datatype       tensor.Datatype
		value, message string
	}{
		{tensor.FP32, `[[1,2],[3]]`, `input "x" at [1]: this array has length 1, but earlier ones have 2`},
		{tensor.FP32, `[[],[3]]`, `at [1]: this array has length 1, but earlier ones have 0`},
		{tensor.FP32, `[[1,2],3]`, `at [1]: found 3 where earlier rows have an array of 2`},
		{tensor.FP32, `[1,[2]]`, `at [1]: found an array where earlier rows have a single value`},
		{tensor.FP32, `[[1,"2"]]`, `at [0][1]: expected a number for FP32, found "2"`},
		{tensor.FP32, `true`, `input "x": expected a number for FP32, found true`},
		{tensor.FP32, `[1e39]`, `1e39 is out of range for FP32, whose largest value is 3.4028e+38`},
		{tensor.FP64, `[-1e309]`, `-1e309 is out of range for FP64`},
		{tensor.FP16, `[65520]`, `out of range for FP16, whose largest value is 65504`},
		{tensor.BF16, `[3.4e38]`, `out of range for BF16`},
		{tensor.FP32, strings.Repeat("[", 33) + strings.Repeat("]", 33), `nested more than 32 deep`},
		{tensor.FP32, strings.Repeat("[", 1e6), `nested more than 100 deep`},
		{tensor.Uint8, `[0,256]`, `at [1]: 256 is out of range for UINT8, which holds 0 to 255`},
		{tensor.Uint64, `[-1]`, `-1 is out of range for UINT64`},
		{tensor.Uint64, `[18446744073709551616]`, `out of range for UINT64`},
		{tensor.Int64, `[9223372036854775808]`, `holds -9223372036854775808 to 9223372036854775807`},
		{tensor.Int64, `[1e999999999999999999999]`, `out of range for INT64`},
		{tensor.Int8, `[-129]`, `holds -128 to 127`},
		{tensor.Int32, `[1.5]`, `expected a whole number for INT32, found 1.5`},
		{tensor.Int32, `[1.00000000000000000000001]`, `expected a whole number`},
		{tensor.Int32, `[null]`, `expected a whole number for INT32, found null`},
		{tensor.Int32, `[NaN]`, `found NaN`},
		{tensor.Bool, `[1]`, `expected true or false for BOOL, found 1`},
		{tensor.Bytes, `[7]`, `expected a string or {"b64": "..."} for BYTES, found 7`},
		{tensor.Bytes, `{"b64": "YQ==", "more": 1}`, `found {"b64": "YQ==", "more": 1}`},
		{tensor.Bytes, `{"b64": "Y!=="}`, `illegal base64 data at input byte 1`},
		{tensor.Bytes, `{"b64": "data:image/png;base64,YQ=="}`, `send only the part after its comma`},
	} {
		_, err := codec.DecodePredict(model(input("x", test.datatype, -1)), "", []byte(`{"x":`+test.value+`}`))
		requireError(t, err, infer.InvalidInput, test.message)
	}
}

func TestBadPredictBodies(t *testing.T) {
	for _, test := range []struct {
		model                      *spec.Version
		contentType, body, message string
	}{
		{pairModel(), "", `{"y": 1}`, `model "m" has no input "y"; it has "x"`},
		{pairModel(), "", `{"x": [1,2], "x": [3,4]}`, `input "x" is given twice`},
		{pairModel(), "", `[[1,2]]`, `takes a JSON object such as {"x": [[0.5, 0.5]]}`},
		{pairModel(), rawType, `{"x": [1,2]}`, `send that as application/json`},
		{model(input("x", tensor.Uint8, -1, 3, 64)), "", "\x89PNG", `{"x": [[[1, ... 64 in all], ... 3 in all]]}`},
		{model(input("a", tensor.Bytes), input("b", tensor.Bytes)), "", "hi", `{"a": "text", "b": "text"}`},
		{textModel(), "", ``, `the body is empty`},
		{textModel(), "", `{"txt": "hi"}`, `application/octet-stream if it looks like JSON`},
		{tableModel(), "", `[{"age": 1, "city": "a"}, {"age": 2}]`, `record 1 lacks input "city"`},
		{tableModel(), "", `[{"age": 1}, {"age": 2, "city": "a"}]`, `record 1 has input "city", but record 0 does not`},
		{tableModel(), "", `[{"age": 1, "age": 2}]`, `record 0: input "age" is given twice`},
		{tableModel(), "", `[{"age": 1}, {"aeg": 2}]`, `record 1: model "m" has no input "aeg"`},
		{tableModel(), "", `[{"age": 1}, 2]`, `record 1 must be an object`},
		{tableModel(), "", `[{"x": [1,2]}, {"x": [3]}]`, `input "x" at [1]: this array has length 1`},
	} {
		_, err := codec.DecodePredict(test.model, test.contentType, []byte(test.body))
		requireError(t, err, infer.InvalidInput, test.message)
	}
}

func TestBrokenJSONIsNotTakenForAFile(t *testing.T) {
	for body, message := range map[string]string{
		"{\n \"text\": [\"é\" \"b\"]}":        `invalid JSON at line 2, column 15: expected ',' or ']', found '"'`,
		`{"text": "a"`:                        `column 13: expected ',' or '}', but the text ends`,
		`{"text": "a`:                         `column 10: this string is never closed`,
		`{"text": "a",}`:                      `remove the comma`,
		`{"nope": 1, "text": }`:               `column 21: expected a value`,
		`{'text': 'a'}`:                       `double quotes`,
		`{text: a}`:                           `column 2: expected a name in double quotes`,
		`'{text: a}'`:                         `check the shell's quoting`,
		`{\"text\": \"a\"}`:                   `check the shell's quoting`,
		`[{'text': 'a'}]`:                     `column 3`,
		"{ // why\n\"text\": \"a\"}":          `JSON has no comments`,
		`{"text": "a"} {"text": "b"}`:         `put several records in one array`,
		"{\"text\": \"a\"}\x00":               `expected the end of the text`,
		"{\"text\": \"a\nb\"}":                `unescaped '\n'`,
		"{\"text\": \"caf\xe9\"}":             `save the body as UTF-8`,
		`{"text": "C:\data"}`:                 `bad escape`,
		`{"text": "\ud83d"}`:                  `surrogate`,
		"// saved\n/* a */ {\"text\": \"a\"}": `JSON has no comments`,
		"```json\n[{\"text\": \"a\"}]\n```":   `remove the Markdown fence`,
		`{"text": 01}`:                        `needless 0`,
		`{"text": 1.}`:                        `expected a digit`,
		`{"text": 1e+}`:                       `expected a digit`,
	} {
		_, err := codec.Decode(textModel(), curlType, []byte(body))
		requireError(t, err, infer.InvalidInput, message)
	}
	for _, body := range []string{`{oops`, `["a", `} {
		_, err := codec.Decode(textModel(), jsonType, []byte(body))
		requireError(t, err, infer.InvalidInput, "invalid JSON at line 1")
	}
}

func TestAnArrayOfStringsIsRows(t *testing.T) {
	const body = ` ["a", "b\n"] `
	typed := func(contentType string) *spec.Version {
		return model(tensor.Info{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: contentType})
	}
	rows := texts("text", tensor.Shape{2}, "a", "b\n")
	file := func(content string) tensor.Tensor { return texts("text", tensor.Shape{1}, content) }
	for _, test := range []struct {
		model             *spec.Version
		contentType, body string
		want              tensor.Tensor
	}{
		{textModel(), curlType, body, rows},
		{textModel(), jsonType, body, rows},
		{typed("text/plain"), "", body, rows},
		{model(input("text", tensor.Bytes, -1, 1)), "", body, texts("text", tensor.Shape{2, 1}, "a", "b\n")},
		{textModel(), rawType, body, file(body)},
		{typed("image/*"), "", body, file(body)},
		{textModel(), "", `["a", 1]`, file(`["a", 1]`)},
		{textModel(), "", `["a"] is a list`, file(`["a"] is a list`)},
	} {
		call, err := codec.Decode(test.model, test.contentType, []byte(test.body))
		require.NoError(t, err)
		requireInputs(t, call, test.want)
	}
}
