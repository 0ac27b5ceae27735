package openai

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// chatPlan is what the call of a chat model leaves for its answer to do.
type chatPlan struct {
	model chatModel
	stops []string
	// maxTokens is the bound that the model was given, and cutAt one that it does not take. 0 is none.
	maxTokens, cutAt int64
}

// completion is the Relay of a chat model. It writes OpenAI's objects around the model's text.
type completion struct {
	request *Request
	streams bool
	// head opens every object: its id, kind, time and model.
	head    []byte
	stopper Stopper
	length  lengthBound
	// begun is set once the chunk with the role has been written, and stopped once a stop text has come.
	begun, stopped bool
	// text and toolCalls are kept for a caller who does not stream. calls counts the latter in any case.
	text, toolCalls []byte
	calls           int
	reason          string
	usage           infer.Usage
}

func newCompletion(r *Request, streams bool) *completion {
	prefix, object := "chatcmpl-", "chat.completion"
	if r.route == Completions {
		prefix, object = "cmpl-", "text_completion"
	} else if streams {
		object += ".chunk"
	}
	head := fmt.Appendf(nil, `{"id":"%s%s","object":%q,"created":%d,"model":`, prefix, rand.Text(), object, time.Now().Unix())
	return &completion{request: r, streams: streams, head: appendQuoted(head, r.model), stopper: Stopper{Stops: r.chat.stops}, length: lengthBound{most: r.chat.cutAt}}
}

func (c *completion) Held() int { return len(c.text) + len(c.toolCalls) }

func (c *completion) Add(buf []byte, reply infer.Reply) (_ []byte, done bool, err error) {
	reported := c.usage.OutputTokens
	c.usage = c.usage.Plus(reply.Usage())
	piece, err := c.output(reply, c.request.chat.model.text)
	if err != nil {
		return buf, false, err
	}
	piece, cut := c.length.pass(piece, reported)
	piece, c.stopped = c.stopper.Pass(piece)
	buf = c.addText(buf, piece)
	if cut {
		c.reason = "length"
	}
	if c.stopped || cut {
		return buf, true, nil
	}
	reason, err := c.output(reply, "finish_reason")
	if err != nil {
		return buf, false, err
	}
	if c.reason = cmp.Or(reason, c.reason); !slices.Contains([]string{"", "stop", "length", "tool_calls", "content_filter"}, c.reason) {
		return buf, false, c.fault(`its "finish_reason" is %.40q; give stop, length, tool_calls or content_filter, once`, reason)
	}
	calls, err := c.output(reply, "tool_calls")
	if err != nil || calls == "" {
		return buf, false, err
	}
	buf, err = c.addToolCalls(buf, gjson.Parse(calls))
	return buf, false, err
}

// output is the text or JSON of an output, and empty if the reply lacks it.
func (c *completion) output(reply infer.Reply, name string) (string, error) {
	t, found := tensor.Find(reply.Outputs, name)
	if !found {
		return "", nil
	}
	if t.Datatype != tensor.Bytes || !slices.Equal(t.Shape, tensor.Shape{1}) {
		return "", c.fault("its output %q is %v %v, and not one text", name, t.Datatype, t.Shape)
	}
	return string(t.Cells()[0].Data), nil
}

func (c *completion) fault(format string, args ...any) error {
	return infer.Errorf(infer.ModelFailed, "model %q gave no answer to a chat: %s", c.request.chat.model.version.Model, fmt.Sprintf(format, args...))
}

func (c *completion) addText(buf []byte, text string) []byte {
	switch {
	case !c.streams:
		c.text = append(c.text, text...)
		return buf
	case c.request.route == Completions && text != "":
		return c.appendChunk(buf, appendQuoted([]byte(`"text":`), text), "null")
	case c.request.route == Completions:
		return buf
	case !c.begun:
		c.begun = true
		buf = c.appendChunk(buf, []byte(`"delta":{"role":"assistant","content":""}`), "null")
	}
	if text == "" {
		return buf
	}
	return c.appendChunk(buf, append(appendQuoted([]byte(`"delta":{"content":`), text), '}'), "null")
}

// addToolCalls takes one call or a list of them. A gathered generator's is a list of lists.
func (c *completion) addToolCalls(buf []byte, value gjson.Result) (_ []byte, err error) {
	if value.IsArray() {
		for _, item := range value.ForEach {
			if buf, err = c.addToolCalls(buf, item); err != nil {
				break
			}
		}
		return buf, err
	}
	if value.Raw == "null" {
		return buf, nil
	}
	function := value.Get("function")
	if !function.Exists() {
		function = value
	}
	name, arguments := function.Get("name").Str, function.Get("arguments")
	if name == "" || c.request.route == Completions {
		return buf, c.fault(`a tool call needs a "name" and "arguments", and the route of chat completions; it gave %.80s`, value.Raw)
	}
	call := map[string]any{
		"id": cmp.Or(value.Get("id").Str, "call_"+rand.Text()), "type": "function",
		"function": map[string]string{"name": name, "arguments": cmp.Or(arguments.String(), "{}")},
	}
	if c.streams {
		call["index"] = c.calls
	}
	text, _ := json.Marshal(call) // Strings and numbers always encode.
	c.calls++
	if c.streams {
		return c.appendChunk(buf, fmt.Appendf(nil, `"delta":{"tool_calls":[%s]}`, text), "null"), nil
	}
	c.toolCalls = append(append(c.toolCalls, ','), text...)
	return buf, nil
}

func (c *completion) End(buf []byte, last *infer.Report) ([]byte, error) {
	v := c.request.chat.model.version
	// The last report has the tokens of the models that this one has called, which stand in for a count of its own.
	if last != nil && !slices.ContainsFunc(v.Outputs, func(info tensor.Info) bool { return v.CountsTokens(info.Name) }) {
		c.usage = c.usage.Plus(last.Usage)
	}
	buf = c.addText(buf, c.stopper.Held)
	reason := string(appendQuoted(nil, c.finishReason()))
	if !c.streams {
		return c.appendUsage(c.appendChoice(buf, c.whole(), reason)), nil
	}
	empty := `"delta":{}`
	if c.request.route == Completions {
		empty = `"text":""`
	}
	buf = c.appendChunk(buf, []byte(empty), reason)
	if c.request.wantsUsage {
		buf = append(append(append(buf, "data: "...), c.head...), `,"choices":[]`...)
		buf = append(c.appendUsage(buf), "\n\n"...)
	}
	return append(buf, doneEvent...), nil
}

func (c *completion) finishReason() string {
	switch bound := c.request.chat.maxTokens; {
	case c.stopped:
		return "stop"
	case c.reason != "":
		return c.reason
	case c.calls > 0:
		return "tool_calls"
	case bound > 0 && c.usage.OutputTokens >= bound:
		return "length"
	default:
		return "stop"
	}
}

// whole is the member of a choice that holds all of the answer.
func (c *completion) whole() []byte {
	if c.request.route == Completions {
		return appendQuoted([]byte(`"text":`), string(c.text))
	}
	content := []byte("null")
	if len(c.text) > 0 || c.calls == 0 {
		content = appendQuoted(nil, string(c.text))
	}
	message := append([]byte(`"message":{"role":"assistant","content":`), content...)
	if c.calls > 0 {
		message = fmt.Appendf(message, `,"tool_calls":[%s]`, c.toolCalls[1:])
	}
	return append(message, '}')
}

// appendChoice leaves the outer object open.
func (c *completion) appendChoice(buf, member []byte, reason string) []byte {
	buf = append(append(append(buf, c.head...), `,"choices":[{"index":0,`...), member...)
	return append(append(append(buf, `,"logprobs":null,"finish_reason":`...), reason...), "}]"...)
}

func (c *completion) appendChunk(buf, member []byte, reason string) []byte {
	return append(c.appendChoice(append(buf, "data: "...), member, reason), "}\n\n"...)
}

// appendUsage closes the object. Clients require the counts, so they are 0 for a model that has none.
func (c *completion) appendUsage(buf []byte) []byte {
	return fmt.Appendf(buf, `,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`,
		c.usage.InputTokens, c.usage.OutputTokens, c.usage.InputTokens+c.usage.OutputTokens)
}
