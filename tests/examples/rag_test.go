//go:build full

package examples

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestRAGExample(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, "examples/rag")

	t.Run("the printed curl line streams the answer", func(t *testing.T) {
		var pieces []string
		for _, event := range generateEvents(t, examplePaste(t, m)) {
			pieces = append(pieces, mesh.Output[string](t, event, "output"))
		}
		require.Greater(t, len(pieces), 1)
		require.Contains(t, strings.Join(pieces, ""), "35 cents")
	})

	t.Run("one answer has a fact that only the handbook knows, and the time of each call", func(t *testing.T) {
		answer := m.Post("/api/models/rag/predict?timings=true", `{"question": "What is the name of the cat?"}`)
		require.Contains(t, mesh.Output[string](t, answer, "output"), "Biscuit")
		for _, model := range []string{"embed", "rerank", "writer"} {
			require.Contains(t, answer.Body, `"model":"`+model+`"`)
		}
	})
	m.Broker.Stop()
}
