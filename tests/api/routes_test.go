package api

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

// TestForeignRoutes calls typed models through the APIs of other servers.
func TestForeignRoutes(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"vectors/model.yaml": "parameters: {truncate: true}\nbatch: {max_rows: 4, max_wait: 20ms}",
		"search/model.yaml": "inputs: [{name: text, datatype: BYTES, shape: [-1]}]\n" +
			"steps: {a: {model: vectors, inputs: {text: text}}}\noutputs: [{name: embedding, from: a.embedding}]",
	}
	for _, name := range []string{"vectors", "overlap", "listwise", "listener"} {
		files[name+"/model.py"] = mesh.Read(t, "tests/testdata/routes/"+name+".py")
	}
	m := mesh.Up(t, mesh.Folder(t, files), "--max-request-size", "4MiB")

	fixture.ShareMesh(t, m, "Cohere's and OpenAI's clients", func(t *testing.T, m *mesh.Mesh) {
		require.Contains(t, pyclient.Run(t, clientScript("foreign_routes.py"), m.HTTP), "passed")
	})

	fixture.ShareMesh(t, m, "each caller gets its own usage, from merged and split batches", func(t *testing.T, m *mesh.Mesh) {
		answers := make([]mesh.Answer, 12)
		var callers sync.WaitGroup
		for i := range answers {
			body := fmt.Sprintf(`{"model": %q, "input": ["a"%s]}`, []string{"vectors", "search"}[i%2], strings.Repeat(`, "a b"`, i))
			callers.Go(func() { answers[i] = m.Post("/v1/embeddings", body) })
		}
		callers.Wait()
		for i, answer := range answers {
			require.Contains(t, answer.Body, fmt.Sprintf(`"usage":{"prompt_tokens":%d,"total_tokens":%[1]d}`, 1+2*i))
		}
		require.Equal(t, "1", strings.TrimSpace(m.Post("/api/models/vectors/predict?output=input_token_count", `{"text": "a"}`).Body))
	})

	fixture.ShareMesh(t, m, "refusals have the shape of their API", func(t *testing.T, m *mesh.Mesh) {
		for _, c := range []struct {
			path, body string
			status     int
			want       []string
		}{
			{"/embed", `{"inputs": "a"}`, 422, []string{"search, vectors", "/tei/search", `"error_type":"Validation"`}},
			{"/tei/search/embed", `{"inputs": []}`, 400, []string{`"error_type":"Empty"`}},
			{"/tei/listwise/rerank", `{"query": "a", "texts": []}`, 400, []string{`"error_type":"Empty"`}},
			{"/tei/search/embed", `{"inputs": "a b c d e", "truncate": false}`, 422, []string{"more than 4 tokens"}},
			{"/v1/embeddings", `{"model": "search", "input": "a b c d e", "truncate": false}`, 400, []string{"more than 4 tokens", "invalid_request_error"}},
			{"/tei/listwise/rerank", `{"query": "a", "texts": ["a"], "raw_scores": true}`, 422, []string{"does not take"}},
			{"/tei/listwise/rerank", `{"query": "a", "texts": [""]}`, 424, []string{`"error_type":"Backend"`}},
			{"/tei/overlap/rerank", `{"query": "` + strings.Repeat("a", 1<<16) + `", "texts": [""` + strings.Repeat(`,""`, 1<<16) + `]}`, 413, []string{"too_large"}},
			{"/v1/models/absent:predict", `{"instances": []}`, 404, []string{`{"error":"`}},
			{"/v1/models/vectors:explain", `{}`, 501, []string{"explain"}},
		} {
			answer := m.Post(c.path, c.body)
			require.Equal(t, c.status, answer.Status, "%s: %s", c.path, answer.Body)
			for _, want := range c.want {
				require.Contains(t, answer.Body, want)
			}
		}
	})

	fixture.ShareMesh(t, m, "answers are as documented", func(t *testing.T, m *mesh.Mesh) {
		document, err := openapi3.NewLoader().LoadFromData([]byte(m.Get("/openapi.json").Body))
		require.NoError(t, err)
		for _, c := range []struct{ path, model, body, want string }{
			{"/embed", "", `{"model": "vectors", "inputs": "a b c d e"}`, `[[0.87415725, 0.48564294]]`},
			{"/tei/{name}/embed", "search", `{"inputs": ["a b"], "normalize": false}`, `[[3, 2]]`},
			{"/tei/{name}/rerank", "overlap", `{"query": "a b", "texts": ["c", "b a"], "raw_scores": true, "return_text": true}`,
				`[{"index": 1, "score": 2, "text": "b a"}, {"index": 0, "score": 0, "text": "c"}]`},
			{"/v2/rerank", "", `{"model": "overlap", "query": "a", "documents": ["a"]}`, `{"results": [{"index": 0, "relevance_score": 1}],
				"model": "overlap", "meta": {"tokens": {"input_tokens": 0}}, "usage": {"prompt_tokens": 0, "total_tokens": 0}}`},
			{"/v1/models/{name}:predict", "vectors", `{"instances": ["a b", {"text": "c"}]}`, `{"predictions": [[3, 2], [1, 1]]}`},
			{"/v1/models/{name}:predict", "vectors", `{"instances": []}`, `{"predictions": []}`},
			{"/v1/models/{name}:predict", "overlap", `{"instances": [{"query": "a", "document": "a"}]}`, `{"predictions": [1]}`},
		} {
			answer := m.Post(strings.Replace(c.path, "{name}", c.model, 1), c.body)
			require.JSONEq(t, c.want, answer.Body, c.body)
			operation := document.Paths.Find(c.path).Post
			requireFits(t, operation.RequestBody.Value.Content, c.body, c.path)
			requireFits(t, operation.Responses.Status(200).Value.Content, answer.Body, c.path)
		}
		requireFits(t, document.Paths.Find("/embed").Post.Responses.Default().Value.Content, m.Post("/embed", "").Body, "an error")
		require.Contains(t, m.Get("/v1/models/search").Body, `"name":"search","ready":true`)
	})
}
