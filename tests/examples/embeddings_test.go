package examples

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// embeddingsCase is a text with sentence-transformers' own embedding of it.
type embeddingsCase struct {
	Text      string
	Embedding []float64
}

func TestEmbeddingsExample(t *testing.T) {
	t.Parallel()
	m, cases := embeddingsServe(t, "examples/embeddings")
	t.Run("the printed curl line works", func(t *testing.T) {
		embeddingsRequire(t, cases[:1], examplePaste(t, m))
	})
	t.Run("one text gives one vector, and an unknown prompt is refused", func(t *testing.T) {
		require.InDeltaSlice(t, cases[2].Embedding, mesh.Output[[]float64](t, m.Predict("embeddings", `{"text": "Hello"}`), "embedding"), 1e-4)
		require.Contains(t, m.Post("/embed", `{"inputs": "Hello", "prompt_name": "query"}`).Body, "the model has no prompts")
	})
	m.Broker.Stop()
}

// The benchmarks serve this ensemble of tokenize, the ONNX file and pool.
func TestEmbeddingsEnsemble(t *testing.T) {
	t.Parallel()
	m, _ := embeddingsServe(t, "tests/testdata/embeddings/ensemble")
	m.Broker.Stop()
}

// embeddingsServe starts a folder, and compares its model with sentence-transformers.
func embeddingsServe(t *testing.T, dir string) (*mesh.Mesh, []embeddingsCase) {
	var cases []embeddingsCase
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/embeddings/reference.json")), &cases))
	require.Len(t, cases, 12)
	m := mesh.Up(t, dir)

	t.Run("each text alone", func(t *testing.T) {
		for i := range cases {
			embeddingsRequire(t, cases[i:i+1], m.Predict("embeddings", embeddingsBody(t, cases[i:i+1])))
		}
	})

	t.Run("all lengths in one request", func(t *testing.T) {
		embeddingsRequire(t, cases, m.Predict("embeddings", embeddingsBody(t, cases)))
	})

	t.Run("usage and truncation come from the tokenizer", func(t *testing.T) {
		answer := m.Post("/v1/embeddings", `{"model": "embeddings", "input": ["A cat sleeps.", "Yes"]}`)
		require.Contains(t, answer.Body, `"usage":{"prompt_tokens":9,"total_tokens":9}`) // Each text has two special tokens.
		long := `{"inputs": "` + strings.Repeat("cat ", 255) + `"`
		require.Len(t, mesh.Decode[[][]float32](t, m.Post("/embed", long+"}"))[0], 384)
		require.Contains(t, m.Post("/embed", long+`, "truncate": false}`).Body, "has 257 tokens, and the model takes 256")

		var squares float32
		for _, value := range mesh.Decode[[][]float32](t, m.Post("/embed", `{"inputs": "Yes", "normalize": false}`))[0] {
			squares += value * value
		}
		require.Greater(t, squares, float32(2), "the vector is left as it was pooled")
	})

	t.Run("many callers of mixed lengths at once", func(t *testing.T) {
		requests := make([][]embeddingsCase, 4*len(cases))
		answers := make([]mesh.Answer, len(requests))
		var callers errgroup.Group
		callers.SetLimit(48)
		for i := range requests {
			first, rows := i%len(cases), 1+i/len(cases)%2
			requests[i] = cases[first:min(first+rows, len(cases))]
			body := embeddingsBody(t, requests[i])
			callers.Go(func() error {
				answers[i] = m.Predict("embeddings", body)
				return nil
			})
		}
		require.NoError(t, callers.Wait())
		for i, request := range requests {
			embeddingsRequire(t, request, answers[i])
		}
	})
	return m, cases
}

func embeddingsBody(t *testing.T, cases []embeddingsCase) string {
	t.Helper()
	texts := make([]string, len(cases))
	for i, c := range cases {
		texts[i] = c.Text
	}
	body, err := json.Marshal(map[string][]string{"text": texts})
	require.NoError(t, err)
	return string(body)
}

// embeddingsRequire requires the reference's embedding for each case.
func embeddingsRequire(t *testing.T, cases []embeddingsCase, answer mesh.Answer) {
	t.Helper()
	rows := mesh.Output[[][]float64](t, answer, "embedding")
	require.Len(t, rows, len(cases))
	for i, want := range cases {
		require.InDeltaSlice(t, want.Embedding, rows[i], 1e-4, "for %.40q", want.Text)
	}
}
