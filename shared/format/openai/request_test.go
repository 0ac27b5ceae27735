package openai_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

const (
	anyMessage    = `{"type": "object"}`
	strictMessage = `{"type": "object", "properties": {"role": {"type": "string"}, "content": {"type": "string"}}, "additionalProperties": false}`
	partsMessage  = `{"type": "object", "properties": {"role": {"enum": ["developer", "user"]}, "content": {"anyOf": [{"type": "string"}, {"type": "array"}]}}}`
	hello         = `"messages": [{"role": "user", "content": "Hi"}]`
)

func textInfo(name, contentType string, optional bool) tensor.Info {
	return tensor.Info{Name: name, Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: contentType, Optional: optional}
}

// chatVersion takes a list of such messages, or a prompt if message is empty.
func chatVersion(message string, options ...tensor.Info) *spec.Version {
	v := &spec.Version{Model: "m", Outputs: []tensor.Info{textInfo("output", spec.ContentText, false)}, Parameters: `{"top_k":5}`}
	if message == "" {
		v.Inputs = append([]tensor.Info{textInfo("prompt", spec.ContentText, false)}, options...)
		return v
	}
	v.Inputs = append([]tensor.Info{textInfo("messages", spec.ContentJSON, false)}, options...)
	v.Typed = spec.NewTyped(v.Inputs, v.Outputs)
	v.Typed.Inputs.Properties[0].Schema = &spec.Schema{Type: "array", Items: &spec.Schema{Ref: spec.RefPrefix + "Message"}}
	if err := json.Unmarshal([]byte(`{"Message": `+message+"}"), &v.Typed.Defs); err != nil {
		panic(err)
	}
	return v
}

func fitRequest(route openai.Route, v *spec.Version, fields string) (*openai.Request, codec.Call, error) {
	request, err := openai.Decode(route.Path(), []byte(`{"model": "m", `+fields+"}"))
	if err != nil {
		return request, codec.Call{}, err
	}
	call, err := request.Call(codec.Callee{Version: v})
	if err == nil {
		err = v.CheckRequest(&infer.Request{Inputs: call.Inputs, Parameters: call.Parameters})
	}
	return request, call, err
}

func textReply(text string) infer.Reply {
	return infer.Reply{Outputs: []tensor.Tensor{tensor.NewBytes("output", tensor.Shape{1}, []string{text})}}
}

func TestMessagesTakeTheDeclaredForm(t *testing.T) {
	const (
		parts   = `[{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]`
		picture = `[{"type": "image_url", "image_url": {"url": "data:,"}}]`
	)
	for _, c := range []struct{ form, sent, want string }{
		{strictMessage, `{"role": "developer", "content": ` + parts + `, "name": "x"}`, `{"role": "system", "content": "a\nb"}`},
		{strictMessage, `{"role": "assistant", "content": null, "refusal": null, "tool_calls": [], "annotations": [1]}`, `{"role": "assistant", "content": ""}`},
		{anyMessage, `{"role": "user", "content": ` + parts + `, "name": "x", "cache_control": {"a": 1}}`, `{"role": "user", "content": "a\nb", "name": "x"}`},
		{anyMessage, `{"role": "assistant", "tool_calls": [{"id": "1"}]}`, `{"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]}`},
		{partsMessage, `{"role": "developer", "content": ` + picture + `}`, `{"role": "developer", "content": ` + picture + `}`},
	} {
		_, call, err := fitRequest(openai.Chat, chatVersion(c.form), `"messages": [`+c.sent+"]")
		require.NoError(t, err, c.sent)
		require.JSONEq(t, "["+c.want+"]", string(call.Inputs[0].Cells()[0].Data))
	}
}

func TestWhatWouldBeLostIsRefused(t *testing.T) {
	for _, c := range []struct{ form, fields, want string }{
		{anyMessage, `"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`, `messages[0]: it has a part of type "image_url"`},
		{strictMessage, `"messages": [{"role": "assistant", "tool_calls": [{}]}]`, "tool_calls"},
		{anyMessage, `"messages": []`, "at least one message"},
		{anyMessage, `"messages": ["Hi"]`, "messages[0] must be an object"},
		{anyMessage, `"messages": [{"role": "user", "text": "Hi"}]`, `has no "content"`},
		{anyMessage, `"messages": [{"role": "user", "content": 7}]`, "must be text or a list"},
		{"", `"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]`, `it must take "messages"`},
		{anyMessage, hello + `, "n": 2`, `"n" cannot be 2`},
		{anyMessage, hello + `, "logprobs": true`, `"logprobs" cannot be true`},
		{anyMessage, hello + `, "tools": [{}]`, `does not take "tools"`},
		{anyMessage, hello + `, "response_format": {"type": "json_object"}`, `does not take "response_format"`},
		{anyMessage, hello + `, "web_search_options": {}`, `does not take "web_search_options"`},
		{anyMessage, hello + `, "max_tokens": 1.5`, "whole number"},
		{anyMessage, hello + `, "stop": [1]`, `"stop" must be`},
		{anyMessage, hello + `, "stream": "yes"`, "true or false"},
		{anyMessage, hello + `, "model": "other"`, "duplicate"},
		{anyMessage, hello + `} {`, "goes on after"},
	} {
		_, _, err := fitRequest(openai.Chat, chatVersion(c.form), c.fields)
		require.ErrorContains(t, err, c.want)
		require.True(t, infer.HasCode(err, infer.InvalidInput), err)
	}
}

func TestOptionsReachTheModelOrAreListed(t *testing.T) {
	v := chatVersion(anyMessage, tensor.Info{Name: "max_new_tokens", Datatype: tensor.Int64, Shape: tensor.Shape{-1}, Optional: true})
	request, call, err := fitRequest(openai.Chat, v, hello+`, "max_tokens": 9, "max_completion_tokens": 2, "top_k": 3, "temperature": 0.7, "seed": null,
		"n": 1, "user": "u", "tools": [{}], "tool_choice": "none", "response_format": {"type": "text"}, "logit_bias": {}, "a\nb": 1`)
	require.NoError(t, err)
	require.Equal(t, []string{"temperature"}, request.Ignored())
	require.Equal(t, []float64{2}, call.Inputs[1].Float64s())
	require.EqualValues(t, `{"top_k":3}`, call.Parameters)

	reply := textReply("a b")
	reply.Report = &infer.Report{Usage: infer.Usage{InputTokens: 1, OutputTokens: 2}}
	body, _, err := request.Answer(nil, reply)
	require.NoError(t, err)
	require.JSONEq(t, `["a b", "length", 3]`, gjson.GetBytes(body, "[choices.0.message.content,choices.0.finish_reason,usage.total_tokens]").Raw)
}

func TestAStopCutsAtOnePlaceHoweverTheTextArrives(t *testing.T) {
	letters := rapid.RuneFrom([]rune("abé"))
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.StringOfN(letters, 0, 3, -1), 1, 8).Draw(t, "pieces")
		stops := rapid.SliceOfN(rapid.StringOfN(letters, 1, 4, -1), 1, 3).Draw(t, "stops")
		whole := strings.Join(pieces, "")
		want, found := whole, false
		for end := 0; end <= len(whole) && !found; end++ {
			for _, stop := range stops {
				if before, ok := strings.CutSuffix(whole[:end], stop); ok && len(before) < len(want) {
					want, found = before, true
				}
			}
		}
		list, _ := json.Marshal(stops)
		request, _, err := fitRequest(openai.Completions, chatVersion(""), `"prompt": "p", "stream": true, "stop": `+string(list))
		require.NoError(t, err)
		relay, events, done := request.Relay(), []byte(nil), false
		for i := 0; i < len(pieces) && !done; i++ {
			events, done, err = relay.Add(events, textReply(pieces[i]))
			require.NoError(t, err)
		}
		events, err = relay.End(events, nil)
		require.NoError(t, err)
		var streamed strings.Builder
		for event := range strings.SplitSeq(string(events), "\n\n") {
			streamed.WriteString(gjson.Get(strings.TrimPrefix(event, "data: "), "choices.0.text").Str)
		}
		require.Equal(t, want, streamed.String())
		require.Equal(t, found, done)
	})
}

func TestFailureKeepsTheEnginesReason(t *testing.T) {
	const shaped = `{"error":{"message":"too long","type":"exceed_context_size_error","n_ctx":8}}`
	status, body := openai.Failure(openai.Chat.Path(), openai.NewEngineError(http.StatusBadRequest, []byte(shaped)))
	require.Equal(t, http.StatusBadRequest, status)
	require.JSONEq(t, shaped, string(body))

	status, body = openai.Failure(openai.Chat.Path(), openai.NewEngineError(http.StatusUnprocessableEntity, []byte(`{"detail": "no such field"}`)))
	require.Equal(t, http.StatusUnprocessableEntity, status)
	require.Equal(t, "no such field", gjson.GetBytes(body, "error.message").Str)

	_, body = openai.Failure(openai.Messages.Path(), openai.NewEngineError(http.StatusBadRequest, []byte(shaped)))
	require.JSONEq(t, `{"type": "error", "error": {"type": "invalid_request_error", "message": "too long", "code": "invalid_input"}}`, string(body))

	status, _ = openai.Failure(openai.Chat.Path(), openai.NewEngineError(http.StatusUnauthorized, []byte(shaped)))
	require.Equal(t, http.StatusInternalServerError, status)
}

func FuzzRequest(f *testing.F) {
	f.Add(hello+`, "stop": ["a"], "max_tokens": 3`, "ba")
	f.Add(`"prompt": ["a"], "messages": [{"role": "user", "content": [{"type": "text", "text": "\ud800"}], "name": "n"}]`, "\xff")
	versions := []*spec.Version{chatVersion(""), chatVersion(strictMessage), chatVersion(partsMessage, textInfo("tools", spec.ContentJSON, true))}
	f.Fuzz(func(t *testing.T, fields, said string) {
		for _, route := range []openai.Route{openai.Chat, openai.Completions, openai.Embeddings} {
			for _, v := range versions {
				request, _, err := fitRequest(route, v, fields)
				if err != nil {
					require.True(t, infer.AsError(err).Code.BadRequest(), err)
					continue
				}
				body, _, err := request.Answer(nil, textReply(said))
				require.NoError(t, err)
				require.True(t, json.Valid(body), string(body))
			}
		}
	})
}

func TestAModelThatTakesNoBoundIsCutAtIt(t *testing.T) {
	long := strings.Repeat("語", 11)
	for pieces, want := range map[string][2]string{
		"one two three four": {"one two ", "length"}, "o|n|e| |t|w|o| |t": {"one two ", "length"}, "one| two|.\n|": {"one two.\n", "stop"},
		long + "|" + long + long: {long + long, "length"},
	} {
		request, _, err := fitRequest(openai.Chat, chatVersion(anyMessage), hello+`, "max_tokens": 2`)
		require.NoError(t, err)
		require.Empty(t, request.Ignored())
		relay, done := request.Relay(), false
		for piece := range strings.SplitSeq(pieces, "|") {
			require.False(t, done, pieces)
			_, done, err = relay.Add(nil, textReply(piece))
			require.NoError(t, err)
		}
		body, err := relay.End(nil, nil)
		require.NoError(t, err)
		require.Equal(t, want, [2]string{gjson.GetBytes(body, "choices.0.message.content").Str, gjson.GetBytes(body, "choices.0.finish_reason").Str})
	}
}

func TestTokensWithoutUsage(t *testing.T) {
	for event, generated := range map[string]bool{
		`{"choices": [{"delta": {"role": "assistant", "content": null}}]}`: false,
		`{"choices": [{"delta": {}, "finish_reason": "stop"}]}`:            false,
		`{"choices": [], "usage": {}}`:                                     false,
		`{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}`:  false,
		`{"data": [{"embedding": [1]}]}`:                                   false,
		`{"choices": [{"delta": {"reasoning_content": "Hm"}}]}`:            true,
		`{"choices": [{"index": 1, "text": "a"}]}`:                         true,
		`{"type": "response.function_call_arguments.delta", "delta": "{"}`: true,
	} {
		require.Equal(t, generated, openai.HasOutput([]byte(event)), event)
	}
	body := `{"model": "a long name", "messages": [{"role": "user", "content": [{"text": "twelve bytes"}, {"image_url": {"url": "data:,AAAAAAAA"}}]}]}`
	require.EqualValues(t, 4, openai.EstimatePrompt(openai.EngineInputs(openai.Chat, []byte(body))))
}
