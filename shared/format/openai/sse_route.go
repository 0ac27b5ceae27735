package openai

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Route is a route that passes through to an engine, without its /v1/.
type Route string

// The routes. Messages is Anthropic's.
const (
	Chat        Route = "chat/completions"
	Completions Route = "completions"
	Responses   Route = "responses"
	Messages    Route = "messages"
	Embeddings  Route = "embeddings"
	Rerank      Route = "rerank"
)

// ParseRoute takes a route with or without its /v1/.
func ParseRoute(text string) (Route, error) {
	routes := []Route{Chat, Completions, Responses, Messages, Embeddings, Rerank}
	route := Route(strings.TrimPrefix(text, "/v1/"))
	if !slices.Contains(routes, route) {
		return "", infer.Errorf(infer.InvalidInput, "%.64q is no route that an engine is asked; those are %q", text, routes)
	}
	return route, nil
}

// Path is the route's in a URL.
func (r Route) Path() string { return "/v1/" + string(r) }

// Streams reports whether the route can answer in events. For the others, the one event of a stream is the whole answer.
func (r Route) Streams() bool { return r != Embeddings && r != Rerank }

// EngineInputs are the inputs that pass a request through to an engine.
func EngineInputs(route Route, body []byte) []tensor.Tensor {
	return []tensor.Tensor{
		tensor.NewBytes(spec.EngineRoute, tensor.Shape{1}, []string{string(route)}),
		tensor.NewBytes(spec.EngineBody, tensor.Shape{1}, [][]byte{body}),
	}
}

// EngineAnswer finds the engine's JSON in the outputs of such a call, or in one response of its stream. It is nil if there is none.
func EngineAnswer(outputs []tensor.Tensor) []byte {
	answer, _ := tensor.Find(outputs, spec.EngineAnswer)
	if answer.Datatype != tensor.Bytes || len(answer.Shape) != 1 || answer.Rows() != 1 {
		return nil
	}
	return answer.Cells()[0].Data
}

// An engine's refusal travels in the message of an error, since that is what queues, tasks and ensembles all keep.
var refusalPattern = regexp.MustCompile(`^the engine answered ([45]\d\d): (\{.*\})$`)

// maxRefusal keeps such a message from being shortened on its way.
const maxRefusal = 3500

// NewEngineError makes the error of a call that passed through, from which EngineRefusal gets the status and the body back.
// A body that is no JSON object, or is very long, is put into OpenAI's shape.
func NewEngineError(status int, body []byte) *infer.Error {
	var compact bytes.Buffer
	err := json.Compact(&compact, bytes.ToValidUTF8(body, []byte("?")))
	// A semicolon can only be in a string, where it could pass for the start of an error's details.
	text := strings.ReplaceAll(compact.String(), ";", `\u003b`)
	if err != nil || !strings.HasPrefix(text, "{") || len(text) > maxRefusal {
		reason, _ := json.Marshal(fmt.Sprintf("%.500s", EngineReason(body))) // A string always encodes.
		text = fmt.Sprintf(`{"error":{"message":%s,"type":"engine_error","param":null,"code":%d}}`, bytes.ReplaceAll(reason, []byte(";"), []byte(`\u003b`)), status)
	}
	if status < http.StatusBadRequest || status > 599 {
		status = http.StatusBadGateway
	}
	return infer.Errorf(EngineCode(status), "the engine answered %d: %s", status, text)
}

// EngineRefusal returns the engine's own status and JSON body, if err is or carries the message of NewEngineError.
func EngineRefusal(err error) (status int, body []byte, ok bool) {
	match := refusalPattern.FindStringSubmatch(err.Error())
	if match == nil || !json.Valid([]byte(match[2])) {
		return 0, nil, false
	}
	status, _ = strconv.Atoi(match[1]) // It has three digits.
	return status, []byte(match[2]), true
}

// EngineCode is the kind of failure that an engine's status stands for. A route that the
// engine lacks is the caller's mistake, since it must neither be tried again nor count against the replica.
func EngineCode(status int) infer.Code {
	switch {
	case status == http.StatusRequestEntityTooLarge:
		return infer.TooLarge
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		return infer.Unavailable
	case status == http.StatusUnauthorized:
		return infer.ModelFailed
	case status/100 == 4 || status == http.StatusNotImplemented:
		return infer.InvalidInput
	}
	return infer.ModelFailed
}

// EngineReason finds the message in an error's body, wherever the engines put it.
func EngineReason(body []byte) string {
	var object map[string]json.RawMessage
	var text string
	if json.Unmarshal(body, &text) == nil && text != "" {
		return text
	}
	_ = json.Unmarshal(body, &object) // Anything else is its own reason.
	for _, key := range []string{"error", "message", "detail"} {
		if len(object[key]) > 0 && string(object[key]) != "null" {
			return EngineReason(object[key])
		}
	}
	return strings.ToValidUTF8(string(bytes.TrimSpace(body)), "?")
}
