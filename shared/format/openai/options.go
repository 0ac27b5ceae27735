package openai

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// A key of the body goes to a chat model that has an optional input, or declares a parameter, of that name.
// What becomes of any other depends on what the caller would get without it:
//
//   - The answer to another question, as without tools or a JSON schema: the request is refused.
//   - The same answer, as without "user": nothing.
//   - An answer that is as valid, as with another temperature: the key is listed as ignored.
//     Chat clients send these with every request, so a refusal would shut them all out.
//
// "stop" and "max_tokens" need no model, and are applied to the text.

// lengthKeys are the names of the one bound on an answer's tokens.
func lengthKeys() []string { return []string{"max_completion_tokens", "max_tokens", "max_new_tokens"} }

// changesQuestion reports whether an answer that disregards the key would be wrong.
func (c *chatCall) changesQuestion(key string, value gjson.Result) bool {
	switch key {
	case "tools":
		return c.get("tool_choice").Str != "none"
	case "functions":
		return c.get("function_call").Str != "none"
	case "tool_choice", "function_call":
		return value.Str != "none" && value.Str != "auto"
	case "response_format":
		return value.Get("type").Str != "text"
	case "modalities":
		return slices.ContainsFunc(value.Array(), func(modality gjson.Result) bool { return modality.Str != "text" })
	case "suffix":
		return value.Str != ""
	case "logit_bias", "audio", "web_search_options", "grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar":
		return true
	default:
		return false
	}
}

// needsEngine reports whether the key asks for a form of answer that one text cannot fill.
func needsEngine(key string, value gjson.Result) bool {
	switch key {
	case "n", "best_of":
		return value.Float() != 1
	case "logprobs", "top_logprobs", "echo":
		return value.Bool()
	default:
		return false
	}
}

// isBookkeeping reports whether a key that has passed the checks above says nothing about the answer.
func isBookkeeping(key string) bool {
	return slices.Contains([]string{
		"user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention", "prediction",
		"tools", "functions", "tool_choice", "function_call", "parallel_tool_calls", "response_format", "modalities", "suffix",
		"n", "best_of", "logprobs", "top_logprobs", "echo",
	}, key)
}

// chatCall is a call of a chat model in the making.
type chatCall struct {
	*Request
	fields gjson.Result
	model  chatModel
	callee codec.Callee
	// inputs is an open JSON object.
	inputs     []byte
	parameters map[string]any
	given      map[string]bool
}

// callChatModel gives the body to the model as plain values, so that they get the checks of any typed call.
func (r *Request) callChatModel(callee codec.Callee) (codec.Call, error) {
	model, lack := findChatModel(callee.Version)
	if lack != "" {
		return codec.Call{}, badRequest("model %q is no chat model: %s; its inputs are %s, and its outputs %s",
			callee.Model, lack, tensor.Names(callee.Inputs), tensor.Names(callee.Outputs))
	}
	r.chat, r.ignored = &chatPlan{model: model}, nil
	c := chatCall{Request: r, fields: gjson.ParseBytes(r.body), model: model, callee: callee, inputs: []byte{'{'}, parameters: map[string]any{}, given: map[string]bool{}}
	if err := c.addQuestion(); err != nil {
		return codec.Call{}, err
	}
	for key, value := range c.fields.ForEach {
		if err := c.addOption(key.Str, value); err != nil {
			return codec.Call{}, err
		}
	}
	call, err := codec.DecodePredict(model.version, codec.JSONType, append(c.inputs, '}'))
	if err == nil {
		call.Parameters, err = infer.NewParameters(c.parameters)
	}
	return call, err
}

func (c *chatCall) get(key string) gjson.Result { return c.fields.Get(key) }

func (c *chatCall) addQuestion() (err error) {
	messages, prompt := c.get(messagesInput), ""
	switch {
	case c.route == Completions:
		prompt, err = completionPrompt(c.get(promptInput))
		messages = gjson.Parse(`[{"role":"user","content":` + string(appendQuoted(nil, prompt)) + "}]")
	case !c.model.messages:
		prompt, err = c.model.solePrompt(messages)
	}
	switch {
	case err != nil:
	case !c.model.messages || c.model.prompt && c.route == Completions:
		c.inputs = appendQuoted(append(c.inputs, `"prompt":`...), prompt)
	default:
		c.inputs, err = c.model.messageForm().appendMessages(append(c.inputs, `"messages":`...), messages)
	}
	return err
}

func completionPrompt(prompt gjson.Result) (string, error) {
	if prompt.IsArray() && !prompt.Get("1").Exists() {
		prompt = prompt.Get("0")
	}
	if prompt.Type != gjson.String {
		return "", badRequest(`"prompt" must be one text; only an engine takes several, or token ids`)
	}
	return prompt.Str, nil
}

func (c *chatCall) addOption(key string, value gjson.Result) error {
	switch {
	case slices.Contains([]string{"model", "stream", "stream_options", messagesInput, promptInput}, key):
	case isNone(value) && (key != "web_search_options" || !value.IsObject()): // An empty object turns that one on.
	case needsEngine(key, value):
		return badRequest("model %q gives one text for a request, so %q cannot be %.40s; leave it out", c.callee.Model, key, value.Raw)
	case slices.Contains(lengthKeys(), key):
		return c.addLength(key, value)
	case key == "stop":
		return c.addStop(value)
	case c.give(key, value.Raw):
	case c.changesQuestion(key, value):
		return badRequest("model %q does not take %q, and its answer would disregard it; leave it out, or give the model an optional input of that name", c.callee.Model, key)
	case !isBookkeeping(key):
		c.ignore(key)
	}
	return nil
}

// ignore notes a key for a header, which bounds how many there are and what they may hold.
func (c *chatCall) ignore(key string) {
	const maxIgnored = 32
	if len(c.ignored) < maxIgnored && plainKey.MatchString(key) {
		c.ignored = append(c.ignored, key)
	}
}

var plainKey = regexp.MustCompile(`^\w{1,40}$`)

// give passes a value on, and reports whether the model takes it.
func (c *chatCall) give(name, value string) bool {
	info, _ := tensor.FindInfo(c.callee.Inputs, name)
	switch {
	case c.given[name]:
	case info.Optional:
		c.inputs = append(append(appendQuoted(append(c.inputs, ','), name), ':'), value...)
	case c.callee.Declares(name):
		c.parameters[name] = json.RawMessage(value)
	default:
		return false
	}
	c.given[name] = true
	return true
}

// addLength gives the bound under whichever of its names the model knows. Of several, the newest name wins.
func (c *chatCall) addLength(key string, value gjson.Result) error {
	for _, name := range lengthKeys() {
		if newest := c.get(name); newest.Type != gjson.Null {
			value = newest
			break
		}
	}
	switch count := value.Int(); {
	case value.Type != gjson.Number || float64(count) != value.Num || count == 0 || count < -1:
		return badRequest("%q is %.40s; it must be a whole number from 1 up", key, value.Raw)
	case count == -1: // llama.cpp's clients say "no bound" so.
	case slices.ContainsFunc(lengthKeys(), func(name string) bool { return c.give(name, value.Raw) }):
		c.chat.maxTokens = count
	default:
		c.chat.cutAt = count
	}
	return nil
}

// addStop gives a list to a model that takes one. For any other, the answer is cut here.
func (c *chatCall) addStop(value gjson.Result) error {
	stops, err := readStops(value)
	if err != nil || len(stops) == 0 {
		return err
	}
	list, _ := json.Marshal(stops) // Strings always encode.
	if info, _ := tensor.FindInfo(c.callee.Inputs, "stop"); info.Optional && names(c.model.inputKinds("stop"), "array") {
		c.give("stop", string(list))
		return nil
	}
	c.chat.stops = stops
	return nil
}
