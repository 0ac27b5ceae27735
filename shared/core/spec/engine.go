package spec

import (
	"encoding/json"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// RuntimeEngine runs a server of OpenAI's API, such as llama.cpp's, as a child of the replica.
const RuntimeEngine Runtime = "engine"

// The inputs and outputs of an engine, beside the counts of tokens. A call has exactly one of
// EnginePrompt, EngineMessages, or EngineRoute with EngineBody.
const (
	// EnginePrompt is a text to continue, and EngineMessages a conversation in OpenAI's form.
	EnginePrompt   = "prompt"
	EngineMessages = "messages"
	// EngineRoute is a route of OpenAI's API, such as "chat/completions", and EngineBody the whole request for it.
	EngineRoute = "openai_route"
	EngineBody  = "openai_body"

	EngineText         = "text"
	EngineFinishReason = "finish_reason"
	// EngineAnswer is given only to a call with EngineBody. It is the whole answer, or in a stream the data of one event.
	EngineAnswer = "openai_answer"
)

// SetEngineSignature makes v a typed generator with the signature that all engines have.
func (v *Version) SetEngineSignature() {
	column := func(name string, datatype tensor.Datatype, contentType string, optional bool) tensor.Info {
		return tensor.Info{Name: name, Datatype: datatype, Shape: tensor.Shape{-1}, ContentType: contentType, Optional: optional}
	}
	v.Inputs = []tensor.Info{
		column(EnginePrompt, tensor.Bytes, ContentText, true),
		column(EngineMessages, tensor.Bytes, ContentJSON, true),
		column("max_tokens", tensor.Int64, "", true),
		column("temperature", tensor.FP64, "", true),
		column("top_p", tensor.FP64, "", true),
		column("seed", tensor.Int64, "", true),
		column("stop", tensor.Bytes, ContentJSON, true),
		column("response_format", tensor.Bytes, ContentJSON, true),
		column(EngineRoute, tensor.Bytes, ContentText, true),
		column(EngineBody, tensor.Bytes, ContentJSON, true),
	}
	// Only the last response of a stream says how it ended.
	outputs := func(streamed bool) []tensor.Info {
		return []tensor.Info{
			column(EngineText, tensor.Bytes, ContentText, false),
			column(EngineFinishReason, tensor.Bytes, ContentText, streamed),
			column(InputTokenCount, tensor.Int64, "", streamed),
			column(OutputTokenCount, tensor.Int64, "", streamed),
			column(EngineAnswer, tensor.Bytes, ContentJSON, true),
		}
	}
	v.Outputs, v.Yields = outputs(false), outputs(true)
	v.Typed = NewTyped(v.Inputs, v.Outputs)
	v.Typed.Yields = objectOf(v.Yields)
	v.Typed.Doc = "A language model. Give it a conversation in `messages`, or a text to continue in `prompt`."
	v.Typed.Inputs.AdditionalProperties = &Schema{False: true}

	one, text := 1.0, &Schema{Type: "string"}
	message := &Schema{Type: "object", Properties: Properties{{"role", text}, {"content", &Schema{}}}, Required: []string{"role"}}
	for name, schema := range map[string]Schema{
		EnginePrompt: {Type: "string", Description: "A text to continue, as it is."},
		EngineMessages: {
			Type: "array", Items: message, Description: "A conversation, for the model's chat template.",
			Examples: []json.RawMessage{json.RawMessage(`[{"role":"user","content":"What is the capital of France?"}]`)},
		},
		"max_tokens":      {Type: "integer", Minimum: &one},
		"stop":            {AnyOf: []*Schema{text, {Type: "array", Items: text}}},
		"response_format": {Type: "object"},
		EngineRoute:       {Type: "string", Description: "The route of OpenAI's API that " + EngineBody + " is for, such as chat/completions."},
		EngineBody:        {Type: "object", Description: "A whole request of OpenAI's API, in place of the other inputs."},
	} {
		*v.Typed.Inputs.Properties.Find(name) = schema
	}
}
