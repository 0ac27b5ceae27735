package codec_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestGenerateRequest(t *testing.T) {
	v := model(input("text", tensor.Bytes, -1), optional(input("limit", tensor.Int32, -1, 1)), optional(input("seed", tensor.Int32)))
	call, err := codec.DecodeGenerate(v, []byte(`{"id": "r1", "text": "hi", "top_k": 4, "seed": null,
		"parameters": {"limit": 7, "id": 3, "timeout": 1500, "sequence_id": 18446744073709551615}}`))
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{1}, "hi"), tensor.New("limit", tensor.Shape{1, 1}, []int32{7}))
	require.Equal(t, codec.Generate, call.Form)
	require.Equal(t, "r1", call.ID)
	require.Equal(t, infer.Parameters(`{"id":3,"sequence_id":18446744073709551615,"top_k":4}`), call.Parameters)
	require.Equal(t, 1500*time.Microsecond, call.Timeout)

	call, err = codec.DecodeGenerate(model(input("id", tensor.Bytes)), []byte(`{"id": "a", "parameters": null}`))
	require.NoError(t, err)
	requireInputs(t, call, texts("id", nil, "a"))
	require.Empty(t, call.ID)
}

func TestGenerateShapes(t *testing.T) {
	for _, test := range []struct {
		value           string
		signature, want tensor.Shape
	}{
		{`[1,2,3,4]`, tensor.Shape{-1, 2}, tensor.Shape{2, 2}},
		{`[1,2,3,4]`, tensor.Shape{2, 2}, tensor.Shape{2, 2}},
		{`[1,2,3,4]`, tensor.Shape{-1, -1}, tensor.Shape{1, 4}},
		{`[1,2,3,4]`, tensor.Shape{-1, -1, 2}, tensor.Shape{1, 2, 2}},
		{`[[1,2],[3,4]]`, tensor.Shape{-1, -1}, tensor.Shape{2, 2}},
		{`[1,2,3,4]`, tensor.Shape{-1, 3}, tensor.Shape{4}},
	} {
		call, err := codec.DecodeGenerate(model(input("x", tensor.FP32, test.signature...)), []byte(`{"x":`+test.value+`}`))
		require.NoError(t, err)
		requireInputs(t, call, floats("x", test.want, 1, 2, 3, 4))
	}
}

func TestBadGenerateBodies(t *testing.T) {
	for body, message := range map[string]string{
		``:      `the body is empty`,
		`["a"]`: `the body must be an object`,
		`{"text": "a", "parameters": {"text": "b"}}`: `input "text" is given twice`,
		`{"text": 1}`:       `expected a string`,
		`{"id": 1}`:         `"id" must be a string`,
		`{"parameters": 1}`: `"parameters" must be an object`,
		`{"k": NaN}`:        `holds NaN`,
		`{"k": 1,}`:         `remove the comma`,
	} {
		_, err := codec.DecodeGenerate(textModel(), []byte(body))
		requireError(t, err, infer.InvalidInput, message)
	}
}

func TestGenerateAnswer(t *testing.T) {
	call := codec.Call{Form: codec.Generate, ID: "r\n1", OutputInfos: []tensor.Info{{Name: "png", ContentType: "image/png"}}}
	require.Equal(t,
		`{"model_name":"m","model_version":"2","id":"r\n1","text":"a\r\nb","y":[1,2,3,4],"none":[],"png":{"b64":"YQ=="}}`,
		answer(t, call, texts("text", tensor.Shape{1, 1}, "a\r\nb"), floats("y", tensor.Shape{2, 2}, 1, 2, 3, 4),
			floats("none", tensor.Shape{3, 0}), texts("png", nil, "a")))
	require.Equal(t, `{"model_name":"m","model_version":"2"}`, answer(t, codec.Call{Form: codec.Generate}))
	require.Equal(t, `{"model_version":"2","model_name":"a","id":7}`,
		answer(t, call, texts("model_name", nil, "a"), floats("id", nil, 7)))
}
