package openai

import (
	"encoding/json"
	"strings"
)

// partialInput is the key of a delta with a fragment of a tool's input.
const partialInput = "partial_json"

// addToMessage takes an event of Anthropic's stream.
func (g *Gatherer) addToMessage(event jsonObject) {
	object := func(key string) jsonObject {
		value, _ := event[key].(jsonObject)
		return value
	}
	switch event["type"] {
	case "message_start":
		overlay(g.top, object("message"))
	case "content_block_start":
		extended(g.parts.at(event["index"]), "", object("content_block"))
	case "content_block_delta":
		delta := object("delta")
		delete(delta, "type")
		if citation, ok := delta["citation"]; ok {
			delta = jsonObject{"citations": []any{citation}}
		}
		extended(g.parts.at(event["index"]), "", delta)
	case "message_delta":
		overlay(g.top, object("delta"))
		usage, ok := g.top["usage"].(jsonObject)
		if !ok {
			usage = jsonObject{}
		}
		overlay(usage, object("usage"))
		g.top["usage"] = usage
	}
}

func (g *Gatherer) finishMessage() {
	g.top["content"] = g.parts
	for _, block := range g.parts {
		input, ok := block[partialInput].(*strings.Builder)
		delete(block, partialInput)
		switch {
		case ok && json.Valid([]byte(input.String())):
			block["input"] = json.RawMessage(input.String())
		case block["type"] == "tool_use" && block["input"] == nil: // It had no arguments, or max_tokens has cut them short.
			block["input"] = jsonObject{}
		}
	}
}
