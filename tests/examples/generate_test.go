//go:build full

package examples

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// generateCase is a prompt with what transformers' own generate() makes of it.
type generateCase struct {
	Prompt, Text string
	MaxTokens    int `json:"max_tokens"`
	Tokens       int
}

func TestGenerateExample(t *testing.T) {
	t.Parallel()
	var cases map[string]generateCase
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/generate/reference.json")), &cases))
	sample, split, ended := cases["sample"], cases["split characters"], cases["end of text"]
	m := mesh.Up(t, "examples/generate")
	stream := func(prompt, query string) mesh.Answer {
		body, _ := json.Marshal(map[string]string{"prompt": prompt}) // Strings always encode.
		return m.Post("/api/models/generate/predict?"+query, string(body), "Accept", "text/event-stream")
	}

	t.Run("the printed curl line gives an event for each token", func(t *testing.T) {
		pieces := generatePieces(t, examplePaste(t, m))
		require.Equal(t, sample.Text, strings.Join(pieces, ""))
		require.Len(t, pieces, sample.Tokens)
	})

	t.Run("the reference has the hard cases", func(t *testing.T) {
		require.Less(t, len([]rune(split.Text)), split.Tokens)
		require.NotContains(t, split.Text, "\uFFFD")
		require.Contains(t, cases["cut inside a character"].Text, "\uFFFD")
		require.Less(t, ended.Tokens, ended.MaxTokens)
	})

	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.Text, strings.Join(generatePieces(t, stream(c.Prompt, fmt.Sprint("param.max_tokens=", c.MaxTokens))), ""))
		})
	}

	t.Run("generate_stream takes parameters beside the prompt", func(t *testing.T) {
		var text strings.Builder
		body := fmt.Sprintf(`{"prompt": %q, "max_tokens": %d}`, split.Prompt, split.MaxTokens)
		for _, event := range generateEvents(t, m.Post("/v2/models/generate/generate_stream", body)) {
			text.WriteString(mesh.Decode[struct{ Text string }](t, event).Text)
		}
		require.Equal(t, split.Text, text.String())
	})

	t.Run("a temperature samples", func(t *testing.T) {
		require.NotEqual(t, sample.Text, strings.Join(generatePieces(t, stream(sample.Prompt, "param.temperature=5")), ""))
	})

	t.Run("bad parameters are refused", func(t *testing.T) {
		for query, message := range map[string]string{
			"param.max_tokens=0":    "max_tokens must be a whole number above 0",
			"param.max_tokens=many": "max_tokens must be a whole number above 0",
			"param.max_tokens=1024": "exceed the model's 1024",
			"param.temperature=-1":  "temperature must be 0, or",
		} {
			mesh.RequireError(t, stream(sample.Prompt, query), 400, "invalid_input", message)
		}
	})
	m.Broker.Stop()
}

// generateEvents requires a stream that ends well, and returns each response as an answer of its own.
func generateEvents(t *testing.T, answer mesh.Answer) (responses []mesh.Answer) {
	t.Helper()
	events, _, ended := strings.Cut(answer.Body, "event: end\n")
	require.True(t, ended, "status %d: %s", answer.Status, answer.Body)
	for line := range strings.Lines(events) {
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			responses = append(responses, mesh.Answer{Status: answer.Status, Body: data})
		}
	}
	return responses
}

func generatePieces(t *testing.T, answer mesh.Answer) (pieces []string) {
	t.Helper()
	for _, event := range generateEvents(t, answer) {
		pieces = append(pieces, mesh.Output[[]string](t, event, "text")...)
	}
	return pieces
}
