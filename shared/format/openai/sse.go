package openai

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// MaxEngineAnswer bounds one event of an engine, and an answer that is gathered from events.
const MaxEngineAnswer = 256 << 20

// StreamDone is the data of the event that ends a stream of Chat or Completions. It never travels in the mesh.
const StreamDone = "[DONE]"

// ErrAnswerTooLarge is for an answer above MaxEngineAnswer.
var ErrAnswerTooLarge = infer.Errorf(infer.TooLarge, "the engine's answer has more than %d bytes; ask for less", MaxEngineAnswer)

// EventReader reads the data of server-sent events.
type EventReader struct{ lines *bufio.Scanner }

// NewEventReader reads from r only as far as each event needs.
func NewEventReader(r io.Reader) *EventReader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, MaxEngineAnswer)
	return &EventReader{lines}
}

// Next returns the next event's data as one line, or io.EOF. An event without its closing blank line is dropped.
func (r *EventReader) Next() (data []byte, err error) {
	for r.lines.Scan() {
		field, value, _ := bytes.Cut(r.lines.Bytes(), []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case len(r.lines.Bytes()) == 0 && len(data) > 0:
			return data, nil
		case len(data)+len(value) > MaxEngineAnswer:
			return nil, ErrAnswerTooLarge
		case string(field) == "data":
			data = append(data, value...)
		case string(field) == "error": // Older releases of llama.cpp send this field.
			data = fmt.Appendf(nil, `{"error":%s}`, value)
		}
	}
	if errors.Is(r.lines.Err(), bufio.ErrTooLong) {
		return nil, ErrAnswerTooLarge
	}
	return nil, cmp.Or(r.lines.Err(), io.EOF)
}

// EngineEvent is what jetinfer needs to know of one event, or of the whole answer of a route that does not stream.
type EngineEvent struct {
	// Name is for the line `event:`, which Responses and Messages have.
	Name string
	// Model is the engine's name for the model, if the event has it.
	Model string
	// Text and FinishReason are those of the first choice.
	Text, FinishReason string
	// Opening marks an event that has nothing of the model's making, such as a role alone.
	Opening bool
	// Ends marks an event after which the answer may be whole. A stream without one has been cut short.
	Ends bool
	// UsageOnly marks the chunk that OpenAI sends only with stream_options.include_usage. An engine is always asked for it.
	UsageOnly bool
	// Usage has the totals so far. A count that the event lacks is 0.
	Usage infer.Usage
	// ErrorStatus is not 0 for an event that reports an error.
	ErrorStatus int
}

type eventUsage struct {
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	Total      int64 `json:"total_tokens"`
	// Anthropic leaves these out of Input.
	CacheRead    int64 `json:"cache_read_input_tokens"`
	CacheWritten int64 `json:"cache_creation_input_tokens"`
}

// eventFields are those of all routes. One of an unexpected type stays zero.
type eventFields struct {
	eventSubject
	Type    string `json:"type"`
	Choices []struct {
		Index        int                        `json:"index"`
		Text         string                     `json:"text"`
		Delta        map[string]json.RawMessage `json:"delta"`
		FinishReason string                     `json:"finish_reason"`
	} `json:"choices"`
	Delta    json.RawMessage `json:"delta"`
	Response eventSubject    `json:"response"`
	Message  eventSubject    `json:"message"`
	Error    json.RawMessage `json:"error"`
}

type eventSubject struct {
	Model  string      `json:"model"`
	Status string      `json:"status"`
	Usage  *eventUsage `json:"usage"`
}

// ReadEvent interprets an event's data, which must be JSON.
func ReadEvent(route Route, data []byte) (EngineEvent, error) {
	var f eventFields
	if err := json.Unmarshal(data, &f); err != nil {
		if _, onlyType := errors.AsType[*json.UnmarshalTypeError](err); !onlyType {
			return EngineEvent{}, infer.Errorf(infer.ModelFailed, "the engine sent something that is not JSON%s", infer.Details(err))
		}
	}
	e := EngineEvent{Model: cmp.Or(f.Model, f.Response.Model, f.Message.Model)}
	if u := cmp.Or(f.Usage, f.Response.Usage, f.Message.Usage); u != nil {
		e.Usage.OutputTokens = cmp.Or(u.Completion, u.Output)
		e.Usage.InputTokens = cmp.Or(u.Prompt, u.Input+u.CacheRead+u.CacheWritten, max(u.Total-e.Usage.OutputTokens, 0))
	}
	switch route {
	case Chat, Completions:
		f.readChoices(&e)
	case Responses, Messages:
		f.readNamed(&e)
	default:
		e.Ends = true
	}
	if !isBlank(f.Error) || f.Type == "error" {
		var failure struct{ Code int }
		if _ = json.Unmarshal(f.Error, &failure); failure.Code/100 != 4 && failure.Code/100 != 5 {
			failure.Code = http.StatusInternalServerError
		}
		e.ErrorStatus = failure.Code
	}
	return e, nil
}

func isBlank(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null" || string(value) == `""` || string(value) == "[]"
}

func (f *eventFields) readChoices(e *EngineEvent) {
	e.UsageOnly = len(f.Choices) == 0 && f.Usage != nil
	e.Opening = !e.UsageOnly
	for _, choice := range f.Choices {
		if choice.Index == 0 {
			e.Text, e.FinishReason = choice.Text, choice.FinishReason
			if content := choice.Delta["content"]; content != nil {
				_ = json.Unmarshal(content, &e.Text) // Anything else is no text.
			}
		}
		e.Ends = e.Ends || choice.FinishReason != ""
		e.Opening = e.Opening && choice.Text == "" && choice.FinishReason == ""
		for key, value := range choice.Delta {
			e.Opening = e.Opening && (key == "role" || isBlank(value))
		}
	}
}

func (f *eventFields) readNamed(e *EngineEvent) {
	e.Name = f.Type
	switch f.Type {
	case "response.created", "response.in_progress", "response.output_item.added", "response.content_part.added", "message_start", "ping":
		e.Opening = true
	case "response.completed", "response.incomplete", "response.failed", "message_stop":
		e.Ends, e.FinishReason = true, f.Response.Status
	case "response.output_text.delta":
		_ = json.Unmarshal(f.Delta, &e.Text) // Anything else is no text.
	case "content_block_delta", "message_delta":
		var delta struct {
			Text       string `json:"text"`
			StopReason string `json:"stop_reason"`
		}
		_ = json.Unmarshal(f.Delta, &delta) // As above.
		e.Text, e.FinishReason = delta.Text, delta.StopReason
	}
}
