package openai_test

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

var gatherCases = []struct {
	route        openai.Route
	stream, want string
}{
	{openai.Chat, `: a comment
data: {"id":"c","choices":[{"index":1,"delta":{"role":"assistant","content":"","reasoning":"a"}},{"index":0,"delta":{"content":"x"},"logprobs":{"content":[1]}}]}

data: {"id":"c","choices":[{"index":1,"delta":{"reasoning":"b","tool_calls":[{"index":0,"id":"t","function":{"name":"f","arguments":"{"}}]}}]}

data:{"choices":[{"index":1,"delta":{"tool_calls":[{"index":0,"id":"","function":{"name":"f","arguments":"}"}}]},"finish_reason":"tool_calls"}]}

data: {"choices":[{"index":0,"delta":{"content":"y"},
data: "logprobs":{"content":[2]},"finish_reason":"stop"}],"usage":null}

data: {"choices":[],"usage":{"prompt_tokens":3},"timings":{"n":1}}

data: {"cut`, `{"id":"c","object":"chat.completion","usage":{"prompt_tokens":3},"timings":{"n":1},"choices":[
		{"index":0,"message":{"role":"assistant","content":"xy"},"logprobs":{"content":[1,2]},"finish_reason":"stop"},
		{"index":1,"message":{"role":"assistant","content":null,"reasoning":"ab","tool_calls":[{"id":"t","function":{"name":"f","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}`},
	{openai.Completions, "data: {\"choices\":[{\"text\":\"a\"}]}\r\n\r\ndata: {\"choices\":[{\"text\":\" b\",\"finish_reason\":\"length\"}]}\r\n\r\n",
		`{"choices":[{"index":0,"text":"a b","finish_reason":"length"}]}`},
	{openai.Messages, `event: message_start
data: {"type":"message_start","message":{"id":"m","content":[],"usage":{"input_tokens":2,"output_tokens":0}}}

data: {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","name":"f","input":{}}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{\"a\""}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":":1}"}}

data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":5}}

`, `{"id":"m","content":[{"type":"tool_use","name":"f","input":{"a":1}}],"stop_reason":"tool_use","usage":{"input_tokens":2,"output_tokens":5}}`},
}

func gatherStream(route openai.Route, stream string) ([]byte, error) {
	gatherer := openai.NewGatherer(route)
	for events := openai.NewEventReader(strings.NewReader(stream)); ; {
		data, err := events.Next()
		if errors.Is(err, io.EOF) {
			return gatherer.Answer()
		}
		if err == nil {
			_, err = openai.ReadEvent(route, data)
		}
		if err == nil {
			err = gatherer.Add(data)
		}
		if err != nil {
			return nil, err
		}
	}
}

func TestEventsGatherIntoTheWholeAnswer(t *testing.T) {
	for _, c := range gatherCases {
		answer, err := gatherStream(c.route, c.stream)
		require.NoError(t, err)
		require.JSONEq(t, c.want, string(answer))
	}
}

func FuzzEngineStream(f *testing.F) {
	for _, c := range gatherCases {
		f.Add(c.stream)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		for _, route := range []openai.Route{openai.Chat, openai.Completions, openai.Responses, openai.Messages, openai.Rerank} {
			answer, err := gatherStream(route, stream)
			require.True(t, err != nil || json.Valid(answer))
		}
	})
}

func TestAnEngineRefusalSurvivesItsWayToAClient(t *testing.T) {
	for body, want := range map[string]string{
		"{\n\"error\": {\"message\": \"a; details: b\"}}": "a; details: b", "Bad\ngateway": "Bad\ngateway",
		`{"detail": "` + strings.Repeat("<", 9000) + `"}`: strings.Repeat("<", 500),
	} {
		status, kept, ok := openai.EngineRefusal(infer.AsError(openai.NewEngineError(500, []byte(body))).Shortened().ForClient())
		require.True(t, ok, body)
		require.Equal(t, []any{500, want}, []any{status, openai.EngineReason(kept)})
	}
}
