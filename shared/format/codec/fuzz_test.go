package codec_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func FuzzDecode(f *testing.F) {
	for _, body := range []string{
		`{"x": [[1, 2.5e1], [NaN, -Infinity]]}`,
		`{"text": ["a\u00e9", {"b64": "/w=="}], "text_pair": null}`,
		`[{"age": 1, "city": "a", "x": [1, 2]}, {"age": 2.0, "city": "b", "x": [null, 4]}]`,
		`{"x": [[], []]}`, withX(`"shape": [1000000000, 2], "data": [1, 2]`), withX(`"shape": [1000000000, 0], "data": []`),
		`{"id": "1", "parameters": {"timeout": 5, "k": [1]}, "outputs": [{"name": "y"}], "inputs": [{"data": [true], "name": "x", "shape": [1], "datatype": "BOOL"}]}`,
		withX(`"shape": [1, 2], "data": [[1, 2]], "parameters": {"binary_data_size": 8}`),
		string(form(field("age", "1"), field("age", "2"), file("city", "a", "\xff"), field("x", "[1, 2]"))),
		"\xff\xfe{\x00}\x00", "\x89PNG", `'{text: a}'`, `[]`, `["a", "b"]`,
		`{"id": "1", "x": [1, 2, 3, 4], "k": 1, "parameters": {"text": "a", "timeout": 5}}`,
	} {
		f.Add([]byte(body))
	}
	anyRank := model(tensor.Info{Name: "x", Datatype: tensor.FP16, Shape: tensor.Shape{-1}, AnyRank: true}, input("age", tensor.Uint8))
	models := []*spec.Version{pairModel(), textModel(), tableModel(), anyRank}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, v := range models {
			for _, contentType := range []string{"", jsonType, formType} {
				requireSoundDecoding(t, len(body), func() (codec.Call, error) { return codec.Decode(v, contentType, body) })
			}
			requireSoundDecoding(t, len(body), func() (codec.Call, error) { return codec.DecodeV2(v, body) })
			requireSoundDecoding(t, len(body), func() (codec.Call, error) { return codec.DecodeGenerate(v, body) })
		}
	})
}

// requireSoundDecoding is requireSound, and checks that memory follows the body's size.
func requireSoundDecoding(t *testing.T, size int, decode func() (codec.Call, error)) {
	var call codec.Call
	var err error
	infertest.Proportionate(t, size, func() { call, err = decode() })
	requireSound(t, call, err)
}

// requireSound checks that a body gave a short error that blames it, or tensors that can be written as JSON.
func requireSound(t *testing.T, call codec.Call, err error) {
	if err != nil {
		require.Contains(t, []infer.Code{infer.InvalidInput, infer.TooLarge, infer.Unsupported}, infer.AsError(err).Code)
		require.Less(t, len(err.Error()), 1000)
		return
	}
	call.Outputs = nil
	require.True(t, json.Valid([]byte(answer(t, call, call.Inputs...))))
}

// FuzzSyntax compares the scanner with encoding/json, on a value that is only passed over.
func FuzzSyntax(f *testing.F) {
	for _, value := range []string{`{"a": [1, -0.5e+3, true, null, "\"\u00e9"]}`, `[1,]`, `01`, `1.e3`, `"\x"`, `{"a" 1}`, `-`, `truefalse`} {
		f.Add(value)
	}
	// The scanner differs on purpose in non-finite floats, broken Unicode and depth.
	differs := regexp.MustCompile(`NaN|Infinity|\\u[dD]|\x{fffd}`)
	f.Fuzz(func(t *testing.T, value string) {
		body := []byte(`{"inputs": [], "other": ` + value + `}`)
		_, err := codec.DecodeV2(pairModel(), body)
		if differs.MatchString(value) || strings.Count(value, "[")+strings.Count(value, "{") >= 99 {
			return
		}
		if json.Valid([]byte(value)) {
			require.NoError(t, err)
		} else if !json.Valid(body) {
			require.Error(t, err)
		}
	})
}

func FuzzNumber(f *testing.F) {
	for _, text := range []string{
		"-0", "0.1", "16777217", "1.0000000596046448", "9007199254740993", "9223372036854775807", "9999999999999999999",
		"3.4028235677973366e38", "340282356779733661637539395458142568448", "1e-45", "5e-324", "1e23", "1200e-2", "0.000000000000000000000001e24",
	} {
		f.Add(text)
	}
	isNumber := regexp.MustCompile(`^-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][-+]?[0-9]{1,3})?$`)
	f.Fuzz(func(t *testing.T, text string) {
		if isNumber.MatchString(text) {
			requireExactNumber(t, text)
		}
	})
}
