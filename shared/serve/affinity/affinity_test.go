package affinity_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
)

func engine() *spec.Version {
	v := &spec.Version{Model: "m", Number: 1, Runtime: spec.RuntimeEngine}
	v.SetEngineSignature()
	return v
}

func text(name, value string) tensor.Tensor {
	return tensor.NewBytes(name, tensor.Shape{1}, []string{value})
}

// keys marks a request for a route, or with an empty route one that has only messages.
func keys(route, body string) (key, previous string) {
	request := infer.Request{Inputs: []tensor.Tensor{text(spec.EngineMessages, body)}}
	if route != "" {
		request.Inputs = []tensor.Tensor{text(spec.EngineRoute, route), text(spec.EngineBody, body)}
	}
	previous = affinity.Mark(engine(), &request)
	return affinity.Key(&request), previous
}

const (
	system = `{"role":"system","content":"Be brief."},`
	hello  = `{"role":"user","content":"Hello"}`
	answer = `,{"role":"assistant","content":"Hi"},`
	more   = `{"role":"user","content":"Go on"}`
)

func TestEachTurnKnowsTheKeyOfTheOneBefore(t *testing.T) {
	for name, test := range map[string]struct {
		route string
		turns []string
	}{
		"predict": {"", []string{"[" + hello + "]", "[" + hello + answer + more + "]", "[" + hello + answer + more + answer + more + "]"}},
		"tools": {"chat/completions", []string{
			`{"messages":[` + system + hello + `],"seed":1}`,
			`{"seed":2, "messages": [ ` + system + hello + `,{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]},{"role":"tool","content":"4"}]}`,
		}},
		"a greeting first": {"", []string{"[" + answer[1:] + hello + "]", "[" + answer[1:] + hello + answer + more + "]"}},
		"a cache mark that moves": {"messages", []string{
			`{"system":"Be brief.","messages":[{"role":"user","content":[{"type":"text","text":"Hello","cache_control":{"type":"ephemeral"}}]}]}`,
			`{"system":"Be brief.","messages":[` + hello + answer + more + `]}`,
		}},
		"responses": {"responses", []string{
			`{"input":"Hello"}`,
			`{"input":[` + hello + `,{"type":"reasoning"},{"type":"function_call","name":"f"},{"type":"function_call_output","output":"4"}]}`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var last string
			for _, turn := range test.turns {
				key, previous := keys(test.route, turn)
				require.Equal(t, last, previous)
				require.NotEmpty(t, key)
				require.NotEqual(t, last, key)
				last = key
			}
		})
	}
}

func TestConversationsThatShareTheirBeginningHaveKeysOfTheirOwn(t *testing.T) {
	examples := "[" + system + hello + answer
	one, _ := keys("", examples+hello+"]")
	other, _ := keys("", examples+more+"]")
	require.NotEqual(t, one, other)
}

func TestACallersOwnKeyOutranksTheMessages(t *testing.T) {
	first, _ := keys("completions", `{"prompt":"a","prompt_cache_key":"k"}`)
	key, previous := keys("chat/completions", `{"prompt_cache_key":"k","messages":[`+hello+`]}`)
	require.NotEmpty(t, first)
	require.Equal(t, []string{first, first}, []string{key, previous})
}

func TestWhatIsNoConversationHasNoKey(t *testing.T) {
	for route, body := range map[string]string{"embeddings": `{"input":["a"]}`, "completions": `{"prompt":"a"}`, "": `null`} {
		key, previous := keys(route, body)
		require.Empty(t, key+previous, route)
	}
}

func TestAStepDoesNotInheritItsCallersKey(t *testing.T) {
	turn := infer.Request{Inputs: []tensor.Tensor{text(spec.EngineMessages, "["+hello+"]")}}
	affinity.Mark(engine(), &turn)
	step := infer.Request{Headers: turn.Headers}
	affinity.Mark(&spec.Version{}, &step)
	require.Empty(t, affinity.Key(&step))
	require.NotEmpty(t, affinity.Key(&turn))
}

func FuzzMark(f *testing.F) {
	f.Add(`{"system":[{"text":"a"}],"input":[` + hello + answer + more + `]}`)
	f.Fuzz(func(t *testing.T, body string) {
		key, previous := keys("responses", body)
		require.False(t, key == "" && previous != "", "a turn follows another, and has no key")
	})
}
