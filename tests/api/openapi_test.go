package api

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// testAnswersFitOpenAPI calls every operation that answers in JSON, and compares both bodies with the document.
func testAnswersFitOpenAPI(t *testing.T, m *mesh.Mesh) {
	document, err := openapi3.NewLoader().LoadFromData([]byte(m.Get("/openapi.json").Body))
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))
	const flat = `{"text": ["a"]}`
	const chat = `{"model": "letters", "messages": [{"role": "user", "content": "a"}]}`
	bodies := map[string]string{
		"predict": flat, "submitTask": flat, "generate": flat, "embeddings": `{"model": "letters", "input": "a"}`, "repositoryIndex": `{}`,
		"predictInstances": `{"instances": ["a"]}`,
		"chatCompletions":  chat, "messages": chat, "completions": `{"model": "letters", "prompt": "a"}`, "responses": `{"model": "letters", "input": "a"}`,
		"infer": `{"id": "a", "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}]}`,
	}
	id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/letters/tasks", flat)).ID
	require.Equal(t, 200, m.Get("/api/tasks/"+id+"/result?wait=5m").Status)
	bodies["createBatch"] = `{"endpoint": "/v1/embeddings", "input_file_id": "` + uploadLine(t, m) + `"}`
	batch := mesh.Decode[struct{ ID string }](t, m.Post("/v1/batches", bodies["createBatch"])).ID
	fill := strings.NewReplacer("{name}", "sentences", "{version}", "1", "/v1/batches/{id}", "/v1/batches/"+batch, "{id}", id)

	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			if !isCalledHere(path, operation) {
				continue
			}
			body := bodies[strings.TrimSuffix(operation.OperationID, "OfVersion")]
			if operation.RequestBody != nil {
				requireFits(t, operation.RequestBody.Value.Content, body, path)
			}
			target := fill.Replace(path)
			if path == "/v1/files/{id}" {
				target = "/v1/files/" + uploadLine(t, m)
			}
			if operation.Parameters.GetByInAndName(openapi3.ParameterInQuery, "timings") != nil {
				target += "?timings=true"
			}
			answer := m.Do(method, target, body)
			described := operation.Responses.Status(answer.Status)
			// The task has succeeded, the batch may have, and no model here chats or has a shadow.
			if answer.Status != 200 && slices.Contains([]string{"cancelTask", "retryTask", "cancelBatch", "shadow", "chatCompletions", "completions", "responses", "messages"}, operation.OperationID) {
				described = operation.Responses.Default()
			}
			require.NotNil(t, described, "%s answered %d %s", path, answer.Status, answer.Body)
			requireFits(t, described.Value.Content, answer.Body, path)
		}
	}
	letters := document.Paths.Value("/api/models/letters/predict").Post
	example, err := json.Marshal(letters.RequestBody.Value.Content["application/json"].Example)
	require.NoError(t, err)
	requireFits(t, letters.Responses.Status(200).Value.Content, m.Predict("letters", string(example)).Body, "a model's own example")
	requireFits(t, document.Paths.Find("/v1/embeddings").Post.Responses.Default().Value.Content, m.Post("/v1/embeddings", "").Body, "an error")
}

func isCalledHere(path string, operation *openapi3.Operation) bool {
	switch success := operation.Responses.Status(200); {
	case success != nil && success.Value.Content["application/json"] == nil:
	case strings.HasPrefix(operation.Tags[0], "model "): // One of these is called apart, and TestTypedPython calls more.
	case operation.OperationID == "uploadFile": // Its answer is getFile's.
	case operation.OperationID == "transcribe" || slices.Contains(operation.Tags, "tei") || slices.Contains(operation.Tags, "cohere"):
		// TestForeignRoutes has models for these.
	case strings.HasPrefix(path, "/v2/repository/models/") || strings.Contains(path, "sharedmemory/"):
		// TestTritonClientsLoadAndShareMemory has a mesh of its own for these.
	default:
		return true
	}
	return false
}

// uploadLine stores the input of a batch, and returns its id.
func uploadLine(t *testing.T, m *mesh.Mesh) string {
	const line = `{"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"model": "letters", "input": "a"}}`
	form := "--b\r\nContent-Disposition: form-data; name=purpose\r\n\r\nbatch\r\n" +
		"--b\r\nContent-Disposition: form-data; name=file; filename=a.jsonl\r\n\r\n" + line + "\r\n--b--\r\n"
	return mesh.Decode[struct{ ID string }](t, m.Do("POST", "/v1/files", form, "Content-Type", "multipart/form-data; boundary=b")).ID
}

func requireFits(t *testing.T, content openapi3.Content, body, what string) {
	t.Helper()
	var value any
	require.NoError(t, json.Unmarshal([]byte(body), &value), what)
	require.NoError(t, content["application/json"].Schema.Value.VisitJSON(value), what)
}
