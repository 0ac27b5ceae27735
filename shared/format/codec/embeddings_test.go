package codec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func embedding(text tensor.Info, outputs ...tensor.Info) *spec.Version {
	return &spec.Version{Model: "m", Inputs: []tensor.Info{text}, Outputs: outputs}
}

func TestWhichModelsEmbed(t *testing.T) {
	text, vector := input("text", tensor.Bytes, -1), input("v", tensor.FP32, -1, 2)
	image := tensor.Info{Name: "image", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: "image/png"}
	for v, want := range map[*spec.Version]string{
		embedding(image, vector):                                 "of text",
		embedding(vector, vector):                                "of text",
		embedding(text, input("ids", tensor.Int64, -1, -1)):      "it has 0 outputs",
		embedding(text, vector, input("w", tensor.FP32, -1, -1)): "it has 2 outputs",
		{Streaming: true}:                                        "streams",
	} {
		_, err := codec.NewEmbedder(v)
		requireError(t, err, infer.InvalidInput, want)
	}
}

func TestEmbeddings(t *testing.T) {
	embedder, err := codec.NewEmbedder(embedding(input("text", tensor.Bytes, -1, 1), input("v", tensor.FP16, -1, 1)))
	require.NoError(t, err)
	request, err := codec.DecodeEmbeddings([]byte(`{"input": ["a", ""], "model": "m", "encoding_format": "base64", "dimensions": null}`))
	require.NoError(t, err)
	call, err := embedder.Call(request)
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{2, 1}, "a", ""))

	body, err := embedder.AppendAnswer(nil, request, []tensor.Tensor{tensor.FromFloat64s("v", tensor.FP16, tensor.Shape{2, 1}, []float64{1, 2})})
	require.NoError(t, err)
	require.JSONEq(t, `{"object": "list", "model": "m", "usage": {"prompt_tokens": 0, "total_tokens": 0}, "data": [
		{"object": "embedding", "index": 0, "embedding": "AACAPw=="}, {"object": "embedding", "index": 1, "embedding": "AAAAQA=="}]}`, string(body))

	_, err = embedder.AppendAnswer(nil, request, []tensor.Tensor{floats("v", tensor.Shape{1, 1}, 1)})
	requireError(t, err, infer.ModelFailed, "not one vector for each of 2 texts")
}

func TestBadEmbeddingsRequests(t *testing.T) {
	for body, want := range map[string]string{
		``:                                   "the body is empty",
		`{"input": "a"}`:                     `no "model"`,
		`{"model": "m", "input": []}`:        "no text",
		`{"model": "m", "input": [1, 2]}`:    "token ids",
		`{"model": "m", "input": ["a", {}]}`: "must be a string, not {}",
		`{"encoding_format": "int8"}`:        `use "float" or "base64"`,
		`{"dimensions": 0}`:                  "leave it out",
	} {
		_, err := codec.DecodeEmbeddings([]byte(body))
		requireError(t, err, infer.InvalidInput, want)
	}
}

func FuzzEmbeddings(f *testing.F) {
	f.Add([]byte(`{"model": "m", "input": ["a", "\u00e9"], "encoding_format": "base64", "dimensions": 1, "user": {}}`))
	f.Add([]byte(`{"model": "m", "input": [[1]]}`))
	embedder, err := codec.NewEmbedder(embedding(input("text", tensor.Bytes, -1), input("v", tensor.FP32, -1, 1)))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, body []byte) {
		var call codec.Call
		request, err := codec.DecodeEmbeddings(body)
		if err == nil {
			call, err = embedder.Call(request)
		}
		if requireSound(t, call, err); err == nil {
			rows := call.Inputs[0].Rows()
			text, err := embedder.AppendAnswer(nil, request, []tensor.Tensor{floats("v", tensor.Shape{rows, 1}, make([]float32, rows)...)})
			require.NoError(t, err)
			require.True(t, json.Valid(text))
		}
	})
}
