package openai

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// An engine reports its usage at the end of a stream. This file is for counting the tokens of one that does not get there.

// HasOutput reports whether an event of any route has a piece of the model's making, be that text, reasoning or a part of a tool call.
func HasOutput(data []byte) bool {
	if name := gjson.GetBytes(data, "type").Str; name != "" {
		return strings.HasSuffix(name, "delta") && name != "message_delta"
	}
	event, err := ReadEvent(Chat, data)
	return err == nil && !event.Opening && !event.Ends && !event.UsageOnly
}

// EstimatePrompt gives the tokens that the text in an engine's inputs usually comes to. It leaves out media.
func EstimatePrompt(inputs []tensor.Tensor) int64 {
	const bytesPerToken, depth = 4, 8
	size := 0
	for _, input := range inputs {
		if input.Datatype != tensor.Bytes {
			continue
		}
		for _, cell := range input.Cells() {
			switch input.Name {
			case spec.EnginePrompt:
				size += len(cell.Data)
			case spec.EngineMessages:
				size += textSize(gjson.ParseBytes(cell.Data), depth)
			case spec.EngineBody:
				size += textSize(gjson.GetBytes(cell.Data, "[messages,prompt,input,system,instructions,tools]"), depth)
			}
		}
	}
	return int64(size+bytesPerToken-1) / bytesPerToken
}

// textSize counts what lies deeper than depth as it is written.
func textSize(value gjson.Result, depth int) (size int) {
	switch {
	case value.Type == gjson.String:
		return len(value.Str)
	case value.Type != gjson.JSON || depth == 0:
		return len(value.Raw)
	}
	for key, member := range value.ForEach {
		if key.Str != "data" && !strings.HasSuffix(key.Str, "url") {
			size += textSize(member, depth-1)
		}
	}
	return size
}
