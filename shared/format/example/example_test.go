package example_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/example"
)

func TestAnExampleKeepsToItsSchema(t *testing.T) {
	const defs = `{
		"Tree": {"type": "object", "required": ["kids", "next"], "properties": {
			"kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}, "next": {"anyOf": [{"$ref": "#/$defs/Tree"}, {"type": "null"}]}}},
		"Endless": {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/$defs/Endless"}}}}`
	for schema, want := range map[string]string{
		`{}`: `"hello"`,
		`{"type": "string", "examples": [7, "fits"]}`:                      `"fits"`,
		`{"type": "string", "format": "date"}`:                             `"2025-01-31"`,
		`{"type": "string", "minLength": 7}`:                               `"hellooo"`,
		`{"type": "string", "maxLength": 2}`:                               `"he"`,
		`{"type": "string", "pattern": "^[A-Z]{2}-\\d+(x|yz)?$"}`:          `"AA-1"`,
		`{"type": "string", "pattern": "^(?!a)"}`:                          ``,
		`{"enum": ["b", "a"]}`:                                             `"b"`,
		`{"type": "integer", "exclusiveMinimum": 7, "multipleOf": 4}`:      `8`,
		`{"type": "integer", "exclusiveMaximum": 0}`:                       `-1`,
		`{"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}`: `0.5`,
		`{"type": "array", "prefixItems": [{"type": "boolean"}, {}]}`:      `[true,"hello"]`,
		`{"type": "array", "items": {"type": "integer"}, "minItems": 2}`:   `[1,1]`,
		`{"type": "array", "items": {}, "minItems": 1000000000}`:           ``,
		`{"type": "string", "format": "binary"}`:                           `{"b64":"aGVsbG8="}`,
		`{"format": "binary", "contentMediaType": "video/mp4"}`:            ``,
		`{"$ref": "#/$defs/Tree"}`:                                         `{"kids":[],"next":null}`,
		`{"$ref": "#/$defs/Endless"}`:                                      ``,
	} {
		v := &spec.Version{}
		require.NoError(t, json.Unmarshal([]byte(`{"defs": `+defs+`, "inputs": {"required": ["x"], "properties": {"unsent": {}, "x": `+schema+`}}}`), &v.Typed))
		request := example.For(v)
		require.Len(t, request, 1)
		assert.Equal(t, want, request[0].JSON, schema)
	}
}

func TestTheCodecTakesTheExampleOfTensors(t *testing.T) {
	v := &spec.Version{Inputs: []tensor.Info{
		{Name: "scalar", Datatype: tensor.Bool},
		{Name: "grid", Datatype: tensor.FP16, Shape: tensor.Shape{-1, 2, 3}},
		{Name: "none", Datatype: tensor.Uint8, Shape: tensor.Shape{0}},
		{Name: "any", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, AnyRank: true},
		{Name: `"picture"`, Datatype: tensor.Bytes, Shape: tensor.Shape{-1, 1}, ContentType: "image/jpeg"},
	}}
	body, ok := example.For(v).Body()
	require.True(t, ok)
	call, err := codec.DecodePredict(v, "", []byte(body))
	require.NoError(t, err)
	require.Len(t, call.Inputs, len(v.Inputs))
	for i, input := range call.Inputs {
		assert.NoError(t, v.Inputs[i].Check(input))
	}
}
