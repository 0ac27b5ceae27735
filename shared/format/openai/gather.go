package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Gatherer makes of a stream's events the answer that the route gives when it does not stream. It keeps the fields that it does not know.
type Gatherer struct {
	route Route
	size  int
	// whole is the answer, for a route that has it in one event.
	whole []byte
	// top is the answer so far, and parts are its choices or content blocks, by index.
	top   jsonObject
	parts indexed
}

// jsonObject has JSON's values, or a *strings.Builder or an indexed for one that is still growing.
type jsonObject = map[string]any

// indexed is a list whose items arrive in fragments, each with its item's index.
type indexed map[int64]jsonObject

// NewGatherer is for one answer.
func NewGatherer(route Route) *Gatherer {
	return &Gatherer{route: route, top: jsonObject{}, parts: indexed{}}
}

// Add takes the data of the next event, and may keep it.
func (g *Gatherer) Add(data []byte) error {
	if !g.route.Streams() {
		g.whole = data
		return nil
	}
	if g.route == Responses {
		var event struct{ Response json.RawMessage }
		if json.Unmarshal(data, &event) == nil && event.Response != nil {
			g.whole = event.Response // Each is more complete than the last.
		}
		return nil
	}
	g.size += len(data)
	if g.size > MaxEngineAnswer {
		return ErrAnswerTooLarge
	}
	var event jsonObject
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&event); err != nil {
		return infer.Errorf(infer.ModelFailed, "the engine sent an event that is no JSON object%s", infer.Details(err))
	}
	if g.route == Messages {
		g.addToMessage(event)
	} else {
		g.addChunk(event)
	}
	return nil
}

// Answer is called once, after the last event of a stream that has ended without an error.
func (g *Gatherer) Answer() ([]byte, error) {
	switch {
	case g.whole != nil:
		return g.whole, nil
	case len(g.top) == 0:
		return nil, infer.Errorf(infer.ModelFailed, "the engine's stream held no answer")
	case g.route == Messages:
		g.finishMessage()
	default:
		g.finishChoices()
	}
	return encodeGathered(settled(g.top))
}

func encodeGathered(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}

func (g *Gatherer) addChunk(chunk jsonObject) {
	choices, _ := chunk["choices"].([]any)
	overlay(g.top, chunk)
	for _, item := range choices {
		choice, _ := item.(jsonObject)
		into := g.parts.at(choice["index"])
		for key, value := range choice {
			switch key {
			case "delta":
				into["message"] = extended(into["message"], "", value)
			case "text", "logprobs", "token_ids":
				into[key] = extended(into[key], key, value)
			default:
				overlay(into, jsonObject{key: value})
			}
		}
	}
}

// overlay lets later values win, unless they are null.
func overlay(into, from jsonObject) {
	for key, value := range from {
		if _, has := into[key]; value != nil || !has {
			into[key] = value
		}
	}
}

// extended adds a fragment to what has come under the same key. Texts and lists grow, but for the texts that name a thing.
func extended(sofar any, key string, fragment any) any {
	switch fragment := fragment.(type) {
	case nil:
		return sofar
	case string:
		if key == "role" || key == "id" || key == "type" || key == "name" {
			earlier, _ := sofar.(string)
			return cmp.Or(fragment, earlier)
		}
		text, ok := sofar.(*strings.Builder)
		if !ok {
			text = &strings.Builder{}
		}
		text.WriteString(fragment)
		return text
	case jsonObject:
		into, ok := sofar.(jsonObject)
		if !ok {
			into = jsonObject{}
		}
		for key, value := range fragment {
			into[key] = extended(into[key], key, value)
		}
		return into
	case []any:
		if key == "tool_calls" {
			return extendedCalls(sofar, fragment)
		}
		earlier, _ := sofar.([]any)
		if earlier == nil {
			return fragment
		}
		return append(earlier, fragment...)
	}
	return fragment
}

func extendedCalls(sofar any, fragments []any) any {
	if len(fragments) == 0 {
		return sofar
	}
	calls, ok := sofar.(indexed)
	if !ok {
		calls = indexed{}
	}
	for _, item := range fragments {
		call, _ := item.(jsonObject)
		into := calls.at(call["index"])
		delete(call, "index")
		extended(into, "", call)
	}
	return calls
}

func (list indexed) at(index any) jsonObject {
	number, _ := index.(json.Number)
	i, _ := number.Int64() // An item without an index is the first.
	if list[i] == nil {
		list[i] = jsonObject{}
	}
	return list[i]
}

func (g *Gatherer) finishChoices() {
	g.top["choices"] = g.parts
	if g.route == Chat {
		g.top["object"] = "chat.completion"
	}
	for index, choice := range g.parts {
		choice["index"] = index
		if g.route == Completions {
			choice["text"] = extended(choice["text"], "text", "")
			continue
		}
		message, _ := extended(choice["message"], "", jsonObject{"role": ""}).(jsonObject)
		if message["role"] == "" {
			message["role"] = "assistant"
		}
		if message["tool_calls"] == nil {
			message["content"] = extended(message["content"], "content", "")
		} else if content := settled(message["content"]); content == "" || content == nil {
			message["content"] = nil
		}
		choice["message"] = message
	}
}

// settled turns what has been growing into JSON's values.
func settled(value any) any {
	switch value := value.(type) {
	case *strings.Builder:
		return value.String()
	case jsonObject:
		for key, item := range value {
			value[key] = settled(item)
		}
	case indexed:
		list := make([]any, 0, len(value))
		for _, index := range slices.Sorted(maps.Keys(value)) {
			list = append(list, settled(value[index]))
		}
		return list
	}
	return value
}
