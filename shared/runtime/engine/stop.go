package engine

import (
	"encoding/json"
	"strings"

	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// stopCutter takes the stop text off an answer, for transformers, which ends there but leaves it in.
type stopCutter struct {
	stops []string
	// held may be the start of a stop text.
	held    string
	stopped bool
}

// newStopCutter returns nil if the field has no stop text.
func newStopCutter(field json.RawMessage) *stopCutter {
	var one string
	var several []string
	switch {
	case json.Unmarshal(field, &several) == nil && len(several) > 0:
		return &stopCutter{stops: several}
	case json.Unmarshal(field, &one) == nil && one != "":
		return &stopCutter{stops: []string{one}}
	}
	return nil
}

// next returns as much of the text so far as is known to be before any stop text.
func (c *stopCutter) next(text string, last bool) string {
	if c.stopped {
		return ""
	}
	text = c.held + text
	for _, stop := range c.stops {
		if at := strings.Index(text, stop); at >= 0 && stop != "" {
			text, c.stopped = text[:at], true
		}
	}
	sure := len(text)
	for _, stop := range c.stops {
		for at := max(len(text)-len(stop)+1, 0); at < sure && !last && !c.stopped; at++ {
			if strings.HasPrefix(stop, text[at:]) {
				sure = at
			}
		}
	}
	c.held = text[sure:]
	return text[:sure]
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
