// Package openai turns requests of OpenAI's API, and of Anthropic's Messages API, into calls of models, and replies into answers.
//
// An engine gets a request whole, and its events come back whole. Any other model whose signature fits gets plain values,
// and this package writes the API's objects around its text. The engine runtime uses the part that reads and gathers events.
package openai

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const requestExample = `{"model": "chat", ` + messagesExample + `}`

// Request is a request to one of the routes. It is a codec.Foreign.
type Request struct {
	route               Route
	body                []byte
	model               string
	streams, wantsUsage bool

	// foreign reads a body of Embeddings or Rerank for a model that is no engine. unfit is its refusal, which an engine may not share.
	foreign codec.Foreign
	unfit   error

	// Call sets one of engine and chat, unless the request is foreign's.
	engine  bool
	chat    *chatPlan
	ignored []string
}

// Decode reads as much of a body as can be read without the model. It returns a request even with an error.
// path is that of a Route. The body must not change until Call has returned.
func Decode(path string, body []byte) (*Request, error) {
	route, err := ParseRoute(path)
	r := &Request{route: route, body: body}
	switch {
	case err != nil:
		return r, err
	case route == Embeddings:
		r.foreign, r.unfit = codec.DecodeEmbeddings(body)
	case route == Rerank:
		r.foreign, r.unfit = codec.DecodeRerank(body)
	default:
		return r, r.read()
	}
	if r.unfit != nil && r.read() != nil {
		err = r.unfit
	}
	r.model, r.streams = r.foreign.Model(), false
	return r, err
}

func (r *Request) read() error {
	r.body = bytes.TrimSpace(charset.Convert(r.body))
	if len(r.body) == 0 || r.body[0] != '{' {
		return badRequest("the body must be a JSON object, such as %s", requestExample)
	}
	// This also refuses a key that is given twice, of which the gateway and an engine might each read another value.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(r.body), jsontext.AllowInvalidUTF8(true))
	if err := decoder.SkipValue(); err != nil {
		return badRequest("the body is not valid JSON: %.300v", err)
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return badRequest("the body goes on after its JSON object")
	}
	fields := gjson.GetManyBytes(r.body, "model", "stream", "stream_options.include_usage")
	r.model, r.streams, r.wantsUsage = fields[0].Str, fields[1].Type == gjson.True, fields[2].Type == gjson.True
	switch {
	case r.model == "":
		return badRequest(`the body has no text in "model"; GET /v1/models lists the names`)
	case !fields[1].IsBool() && fields[1].Type != gjson.Null:
		return badRequest(`"stream" must be true or false, not %.40s`, fields[1].Raw)
	}
	return nil
}

// Model is the name that the body gives.
func (r *Request) Model() string { return r.model }

// Streams reports whether the caller wants events, rather than one answer.
func (r *Request) Streams() bool { return r.streams }

// Ignored lists, after Call, the keys that a chat model has no use for, and whose loss leaves its answer valid.
func (r *Request) Ignored() []string { return r.ignored }

// Call fits the request to an engine, a chat model, an embedder or a reranker.
func (r *Request) Call(callee codec.Callee) (codec.Call, error) {
	r.engine = callee.Runtime == spec.RuntimeEngine
	switch {
	case r.engine:
		return codec.Call{Inputs: EngineInputs(r.route, charset.Convert(r.body))}, nil
	case r.unfit != nil:
		return codec.Call{}, r.unfit
	case r.foreign != nil:
		return r.foreign.Call(callee)
	case r.route == Chat || r.route == Completions:
		return r.callChatModel(callee)
	default:
		return codec.Call{}, badRequest("model %q is no engine, and only an engine answers %s; a chat model answers %s", callee.Model, r.route.Path(), Chat.Path())
	}
}

// Answer adds the whole answer to buf, from the reply of a run that did not stream, such as a task's. It comes after Call.
func (r *Request) Answer(buf []byte, reply infer.Reply) (body []byte, contentType string, err error) {
	switch {
	case r.engine:
		answer, err := engineData(reply)
		return append(buf, answer...), codec.JSONType, err
	case r.foreign != nil:
		return r.foreign.Answer(buf, reply)
	}
	whole := newCompletion(r, false)
	buf, _, err = whole.Add(buf, reply)
	body, failed := whole.End(buf, nil)
	return body, codec.JSONType, cmp.Or(err, failed)
}
