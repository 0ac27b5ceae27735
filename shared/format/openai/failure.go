package openai

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// IsAnthropic reports whether the clients of a path are those of Anthropic's API.
func IsAnthropic(path string) bool {
	return path == Messages.Path() || strings.HasPrefix(path, Messages.Path()+"/")
}

// Failure is an error as the clients of a path expect it. An engine's refusal keeps its status, and its body if that has the right shape.
func Failure(path string, err error) (status int, body json.RawMessage) {
	failure := infer.AsError(err).Shortened()
	status, message := failure.Code.Status(), failure.Message
	if refused, reason, ok := EngineRefusal(failure); ok {
		message = EngineReason(reason)
		if refused != http.StatusUnauthorized { // That would be about jetinfer's key for the engine, and not the caller's.
			status = refused
		}
		shaped := gjson.GetBytes(reason, "error.message").Type == gjson.String
		if shaped && (!IsAnthropic(path) || gjson.GetBytes(reason, "type").Str == "error") {
			return status, reason
		}
	}
	if IsAnthropic(path) {
		return status, encodeFailure(jsonObject{"type": "error", "error": jsonObject{"type": anthropicKind(status), "message": message, "code": failure.Code}})
	}
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	// Cohere's clients look for the message at the top.
	return status, encodeFailure(jsonObject{"message": message, "error": jsonObject{"message": message, "type": kind, "param": nil, "code": failure.Code}})
}

func encodeFailure(failure jsonObject) json.RawMessage {
	text, _ := encodeGathered(failure) // Strings, and JSON that has been checked, always encode.
	return text
}

func anthropicKind(status int) string {
	switch status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusForbidden:
		return "permission_error"
	case http.StatusNotFound:
		return "not_found_error"
	case http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case http.StatusTooManyRequests:
		return "rate_limit_error"
	case http.StatusServiceUnavailable:
		return "overloaded_error"
	case http.StatusGatewayTimeout:
		return "timeout_error"
	}
	if status < http.StatusInternalServerError {
		return "invalid_request_error"
	}
	return "api_error"
}

// AppendFailure adds the event that ends a stream with an error. Clients take a stream that merely closes for a whole answer.
func (r *Request) AppendFailure(buf []byte, err error) []byte {
	_, body := Failure(r.route.Path(), err)
	switch r.route {
	case Messages:
		return appendEvent(buf, "error", body)
	case Responses:
		// The API defines the flat keys, and OpenAI's clients raise for "error".
		cause := gjson.GetBytes(body, "error")
		return appendEvent(buf, "error", encodeFailure(jsonObject{
			"type": "error", "code": cause.Get("code").String(), "message": cause.Get("message").Str, "param": nil, "error": json.RawMessage(cause.Raw),
		}))
	default:
		return appendEvent(buf, "", body)
	}
}
