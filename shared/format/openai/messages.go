package openai

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Clients spell one conversation in many ways, and a model's type hints allow only some of them. This file gives a
// chat model the spelling that it has declared, and refuses what would lose a part of the conversation.

const messagesExample = `"messages": [{"role": "user", "content": "Hello"}]`

// messageForm is what a model's hints say of a message.
type messageForm struct {
	model chatModel
	kinds []*spec.Schema
	// text and parts say which forms its content may have. A hint such as dict allows parts, but does not promise that
	// the code expects them, and a list that lands in a prompt gives a plausible answer. So only a hint that names a list counts.
	text, parts bool
	// developer is OpenAI's newer name for the role system.
	developer bool
}

func (m chatModel) messageForm() messageForm {
	form := messageForm{model: m}
	for _, list := range m.inputKinds(messagesInput) {
		if list.Type != "null" {
			form.kinds = append(form.kinds, m.kinds(list.Items)...)
		}
	}
	content := form.values("content")
	form.text, form.parts = names(content, "string", ""), names(content, "array")
	form.developer = slices.ContainsFunc(form.values("role"), func(role *spec.Schema) bool {
		return slices.ContainsFunc(role.Enum, func(choice json.RawMessage) bool { return string(choice) == `"developer"` })
	})
	return form
}

// values lists the kinds of value that a key of a message may have.
func (f messageForm) values(key string) (kinds []*spec.Schema) {
	for _, message := range f.kinds {
		schema := message.Properties.Find(key)
		if schema == nil {
			schema = message.AdditionalProperties
		}
		kinds = append(kinds, f.model.kinds(schema)...)
	}
	return kinds
}

// keeps reports whether a key beside role and content goes to the model. Clients send earlier answers back with all that
// they held, such as annotations, which a model that has not asked for them can do without.
func (f messageForm) keeps(key string, value gjson.Result) bool {
	switch {
	case isNone(value):
		return false
	case key == "tool_calls" || key == "tool_call_id" || key == "function_call" || key == "audio":
		return true // If the model cannot take these, the check of its inputs says so.
	case value.Type == gjson.String:
		return names(f.values(key), "string", "")
	default:
		return slices.ContainsFunc(f.kinds, func(message *spec.Schema) bool { return message.Properties.Find(key) != nil })
	}
}

// appendMessages writes the conversation as the model takes it.
func (f messageForm) appendMessages(buf []byte, messages gjson.Result) ([]byte, error) {
	buf = append(buf, '[')
	err := eachMessage(messages, func(i int, role string, message gjson.Result) (err error) {
		if i > 0 {
			buf = append(buf, ',')
		}
		if role == "developer" && !f.developer {
			role = "system"
		}
		buf = appendQuoted(append(buf, `{"role":`...), role)
		buf, err = f.appendContent(append(buf, `,"content":`...), message.Get("content"))
		for key, value := range message.ForEach {
			if key.Str != "role" && key.Str != "content" && f.keeps(key.Str, value) {
				buf = append(append(append(append(buf, ','), key.Raw...), ':'), value.Raw...)
			}
		}
		buf = append(buf, '}')
		return err
	})
	return append(buf, ']'), err
}

func (f messageForm) appendContent(buf []byte, content gjson.Result) ([]byte, error) {
	text, other, err := contentText(content)
	switch {
	case err != nil:
		return buf, err
	case other != "" && !f.parts:
		return buf, fmt.Errorf("it has a part of type %.40q, but model %q takes only text; a model takes parts if it declares `content: str | list[dict]`",
			other, f.model.version.Model)
	case other != "" || content.IsArray() && !f.text:
		return append(buf, content.Raw...), nil
	case f.parts && !f.text:
		return append(appendQuoted(append(buf, `[{"type":"text","text":`...), text), "}]"...), nil
	default:
		return appendQuoted(buf, text), nil
	}
}

// contentText joins the texts of a message's content. other is the type of a part that is no text, if it has one.
func contentText(content gjson.Result) (text, other string, err error) {
	if content.Type == gjson.String || content.Type == gjson.Null {
		return content.Str, "", nil
	}
	if !content.IsArray() {
		return "", "", fmt.Errorf(`its "content" must be text or a list of parts, not %.40s`, content.Raw)
	}
	var joined strings.Builder
	for i, part := range content.ForEach {
		kind, words := part.Get("type").Str, part.Get("text")
		switch {
		case kind == "" || kind == "text" && words.Type != gjson.String:
			return "", "", fmt.Errorf(`part %d must be an object such as {"type": "text", "text": "Hello"}`, i.Int())
		case kind != "text":
			other = kind
		case joined.Len() > 0:
			joined.WriteString("\n" + words.Str)
		default:
			joined.WriteString(words.Str)
		}
	}
	return joined.String(), other, nil
}

// eachMessage checks what all messages must have, and puts a message's place before the error of visit.
func eachMessage(messages gjson.Result, visit func(i int, role string, message gjson.Result) error) error {
	if !messages.IsArray() || isNone(messages) {
		return badRequest(`the body needs a list of at least one message, as in %s`, messagesExample)
	}
	for i, message := range messages.ForEach {
		role := message.Get("role").Str
		if role == "" || !message.IsObject() {
			return badRequest(`messages[%d] must be an object with a "role", as in %s`, i.Int(), messagesExample)
		}
		if !message.Get("content").Exists() && role != "assistant" { // Only an assistant's tool calls stand without it.
			return badRequest(`messages[%d] has no "content"`, i.Int())
		}
		if err := visit(int(i.Int()), role, message); err != nil {
			return badRequest("messages[%d]: %v", i.Int(), err)
		}
	}
	return nil
}

// solePrompt is the conversation for a model that takes only a prompt, which cannot stand for several turns.
func (m chatModel) solePrompt(messages gjson.Result) (prompt string, err error) {
	err = eachMessage(messages, func(i int, role string, message gjson.Result) error {
		text, other, err := contentText(message.Get("content"))
		switch {
		case err != nil:
			return err
		case i > 0 || role != "user":
			return fmt.Errorf(`model %q takes one "prompt", so it answers one message of the user, with no system prompt or earlier turns; `+
				`to hold a conversation, it must take "messages"`, m.version.Model)
		case other != "":
			return fmt.Errorf("it has a part of type %.40q, but model %q takes only text", other, m.version.Model)
		}
		prompt = text
		return nil
	})
	return prompt, err
}

// isNone reports whether a value is absent, null, or an empty list or object, all of which clients send for "none".
func isNone(value gjson.Result) bool {
	return value.Type == gjson.Null || value.Type == gjson.JSON && strings.TrimSpace(value.Raw[1:len(value.Raw)-1]) == ""
}

// appendQuoted writes a JSON string, with U+FFFD for what is not UTF-8.
func appendQuoted(buf []byte, text string) []byte {
	buf, _ = jsontext.AppendQuote(buf, text) // Its only error reports that replacement.
	return buf
}
