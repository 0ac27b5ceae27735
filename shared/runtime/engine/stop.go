package engine

import (
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// stopCutter takes the stop text off an answer, for transformers, which ends there but leaves it in.
type stopCutter struct {
	openai.Stopper
	stopped bool
}

// newStopCutter returns nil if the field has no stop text.
func newStopCutter(field json.RawMessage) *stopCutter {
	c := &stopCutter{}
	for _, stop := range gjson.ParseBytes(field).Array() {
		if stop.Str != "" {
			c.Stops = append(c.Stops, stop.Str)
		}
	}
	if c.Stops == nil {
		return nil
	}
	return c
}

// next returns as much of the text so far as is known to be before any stop text.
func (c *stopCutter) next(text string, last bool) string {
	if c.stopped {
		return ""
	}
	text, c.stopped = c.Pass(text)
	if last {
		text, c.Held = text+c.Held, ""
	}
	return text
}

// cut rewrites a chunk with one choice, if its text must change.
func (c *stopCutter) cut(route openai.Route, data []byte, event *openai.EngineEvent) []byte {
	text := c.next(event.Text, event.Ends)
	var chunk fields
	var choices []map[string]any
	if text == event.Text || json.Unmarshal(data, &chunk) != nil || json.Unmarshal(chunk["choices"], &choices) != nil || len(choices) != 1 || choices[0] == nil {
		return data
	}
	if route == openai.Chat {
		choices[0]["delta"] = map[string]string{"content": text}
	} else {
		choices[0]["text"] = text
	}
	event.Text, chunk["choices"] = text, raw(choices)
	return raw(chunk)
}
