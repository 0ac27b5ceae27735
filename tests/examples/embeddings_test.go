package examples

import (
	"encoding/json"
	"math"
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
	var cases []embeddingsCase
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/embeddings/reference.json")), &cases))
	require.Len(t, cases, 12)
	m := mesh.Up(t, "examples/embeddings")

	t.Run("the printed curl line works", func(t *testing.T) {
		embeddingsRequire(t, cases[:1], examplePaste(t, m))
	})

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
		require.Greater(t, squares, float32(2), "the pool step has left the vector as it was")
	})

	t.Run("many callers of mixed lengths at once", func(t *testing.T) {
		requests := make([][]embeddingsCase, 8*len(cases))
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
	m.Broker.Stop()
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

// embeddingsRequire requires one embedding for each case, of length 1 and pointing the reference's way.
func embeddingsRequire(t *testing.T, cases []embeddingsCase, answer mesh.Answer) {
	t.Helper()
	rows := mesh.Output[[][]float64](t, answer, "embedding")
	require.Len(t, rows, len(cases))
	for i, want := range cases {
		require.Len(t, rows[i], len(want.Embedding))
		length := math.Sqrt(embeddingsDot(rows[i], rows[i]))
		require.InDelta(t, 1, length, 1e-5, "length for %.40q", want.Text)
		cosine := embeddingsDot(rows[i], want.Embedding) / length / math.Sqrt(embeddingsDot(want.Embedding, want.Embedding))
		require.GreaterOrEqual(t, cosine, 0.9999, "cosine for %.40q", want.Text)
	}
}

func embeddingsDot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
