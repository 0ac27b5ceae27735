package openai

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The inputs that make a model a chat model.
const (
	messagesInput = "messages"
	promptInput   = "prompt"
)

// chatModel is a version that is no engine, and turns a conversation or a prompt into text.
type chatModel struct {
	// version always has Typed, so that its inputs can be given as plain values.
	version          *spec.Version
	messages, prompt bool
	// text names the output with the answer.
	text string
}

// ChatInput is "messages" for a version that answers a conversation, "prompt" for one that answers only a single text,
// and empty for any other.
func ChatInput(v *spec.Version) string {
	if v.Runtime == spec.RuntimeEngine {
		return messagesInput
	}
	switch model, lack := findChatModel(v); {
	case lack != "":
		return ""
	case model.messages:
		return messagesInput
	default:
		return promptInput
	}
}

// findChatModel otherwise says what the version lacks.
func findChatModel(v *spec.Version) (model chatModel, lack string) {
	messages, _ := tensor.FindInfo(v.Inputs, messagesInput)
	prompt, _ := tensor.FindInfo(v.Inputs, promptInput)
	model = chatModel{version: v, messages: isOneValue(messages) && messages.ContentType == spec.ContentJSON, prompt: isText(prompt)}
	if !model.messages && !model.prompt {
		return model, `it must take "messages", a list of objects with a role and content, or the text "prompt"`
	}
	// A model may have both, and then needs only one.
	if model.messages && model.prompt && !prompt.Optional {
		model.messages = false
	}
	if model.messages && model.prompt && !messages.Optional {
		model.prompt = false
	}
	for _, info := range v.Inputs {
		given := info.Name == messagesInput && model.messages || info.Name == promptInput && model.prompt
		if !given && !info.Optional {
			return model, fmt.Sprintf("it needs the input %q, which chat clients do not send; give that a default", info.Name)
		}
	}
	for _, name := range []string{"output", "content", "text"} { // The last wins.
		if info, _ := tensor.FindInfo(v.Outputs, name); isText(info) {
			model.text = name
		}
	}
	switch {
	case model.text == "":
		return model, `it must return or yield text, by itself or as the field "text"`
	case v.Sequence != nil:
		return model, "it has sequences"
	case v.Typed == nil:
		typed := *v
		typed.Typed = spec.NewTyped(v.Inputs, v.Outputs)
		model.version = &typed
	}
	return model, ""
}

func isOneValue(info tensor.Info) bool {
	return info.Datatype == tensor.Bytes && slices.Equal(info.Shape, tensor.Shape{-1})
}

func isText(info tensor.Info) bool {
	return isOneValue(info) && (info.ContentType == "" || strings.HasPrefix(info.ContentType, "text/"))
}

// inputKinds lists the schemas of which a value of the input must fit one.
func (m chatModel) inputKinds(name string) []*spec.Schema {
	return m.kinds(m.version.Typed.Inputs.Properties.Find(name))
}

// kinds resolves references and unions. A nil schema allows anything.
func (m chatModel) kinds(schemas ...*spec.Schema) (kinds []*spec.Schema) {
	seen := map[*spec.Schema]bool{}
	for pending := slices.Clone(schemas); len(pending) > 0; pending = pending[1:] {
		schema := pending[0]
		switch {
		case schema == nil:
			kinds = append(kinds, &spec.Schema{})
		case seen[schema] || schema.False:
		case schema.Ref != "":
			pending = append(pending, m.version.Typed.Defs[strings.TrimPrefix(schema.Ref, spec.RefPrefix)])
		case schema.AnyOf != nil:
			pending = append(pending, schema.AnyOf...)
		default:
			kinds = append(kinds, schema)
		}
		seen[schema] = true
	}
	return kinds
}

// names reports whether one of the kinds is of that JSON type. The empty type is that of a value which may be anything.
func names(kinds []*spec.Schema, types ...string) bool {
	return slices.ContainsFunc(kinds, func(kind *spec.Schema) bool { return slices.Contains(types, kind.Type) })
}

func badRequest(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}
