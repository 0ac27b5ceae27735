package models

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func validOpenAPI(t *testing.T, m *mesh.Mesh, query string) *openapi3.T {
	t.Helper()
	document, err := openapi3.NewLoader().LoadFromData([]byte(m.Get("/openapi.json" + query).Body))
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))
	return document
}

func fitsSchema(t *testing.T, schema *openapi3.SchemaRef, body string) error {
	t.Helper()
	var value any
	require.NoError(t, json.Unmarshal([]byte(body), &value), body)
	return schema.Value.VisitJSON(value)
}

func typedOpenAPI(t *testing.T, m *mesh.Mesh) {
	document := validOpenAPI(t, m, "")
	schemas := document.Components.Schemas
	for _, name := range []string{"batcher", "churn", "files", "ner", "route", "shapes", "words"} {
		path := "/api/models/" + name + "/predict"
		operation := validOpenAPI(t, m, "?model="+name).Paths.Value(path).Post
		body, err := json.Marshal(operation.RequestBody.Value.Content["application/json"].Example)
		require.NoError(t, err)
		answer := m.Post(path, string(body))
		require.Equal(t, http.StatusOK, answer.Status, "%s: %s", body, answer.Body)
		assert.NoError(t, fitsSchema(t, operation.Responses.Status(200).Value.Content["application/json"].Schema, answer.Body), name)
		assert.NotNil(t, document.Paths.Value("/api/models/"+name+"/tasks"), name)
	}

	assert.Contains(t, document.Paths.Value("/api/models/ner/predict").Post.Description, "Lists the words that start with a capital.")
	topK := schemas["ner.Input"].Value.Properties["top_k"].Value
	assert.Equal(t, "The most to list.", topK.Description)
	assert.InDelta(t, 3, topK.Default, 0)
	assert.Equal(t, "binary", schemas["files.Form"].Value.Properties["more"].Value.Items.Value.Format)

	event, _, _ := strings.Cut(m.Post("/api/models/words/predict", "a b", "Accept", "text/event-stream").Body, "\n")
	event = strings.TrimPrefix(event, "data: ")
	assert.NoError(t, fitsSchema(t, schemas["words.Event"], event))
	assert.Error(t, fitsSchema(t, schemas["words.Answer"], event), "one answer lists the places")

	// The document and the gateway agree on what may be sent.
	for _, c := range []struct {
		model, body string
		fits        bool
	}{
		{"shapes", `{"values": [], "limit": null, "pair": [1, "x"], "tree": {"value": 1, "children": [{"value": "a"}]}}`, true},
		{"shapes", `{"values": [], "tree": null, "boxes": null, "counts": null, "day": "2024-02-29"}`, true},
		{"shapes", `{"values": [], "tree": {"value": 1, "children": [{"value": true}]}}`, false},
		{"shapes", `{"values": [], "boxes": [[1]]}`, false},
		{"shapes", `{"values": [], "mode": "c"}`, false},
		{"shapes", `{"values": null}`, false},
		{"ner", `{"text": "", "other": 1}`, false},
		{"ner", `{}`, false},
		{"churn", `{"age": null, "fee": null, "city": null, "id": 7}`, true},
		{"strict", `{"image": {"b64": ""}, "times": 5}`, false},
	} {
		err := fitsSchema(t, schemas[c.model+".Input"], c.body)
		assert.Equal(t, c.fits, err == nil, "%s: %v", c.body, err)
		assert.Equal(t, c.fits, m.Predict(c.model, c.body).Status == http.StatusOK, c.body)
	}
	mesh.RequireError(t, m.Get("/openapi.json?model=nerr"), http.StatusNotFound, "not_found", "nerr")
}

func typedBanner(t *testing.T, m *mesh.Mesh) {
	printed := m.Broker.Await(`Try it:\n\n((?:  .*\n)+)\nFor a file of your own`)
	for model, want := range map[string]string{
		"churn": `"outputs":{"output":"1.0 1.0 'hello'`, "files": `"sizes":[5]`, "route": `"outputs":`, "words": "event: end",
		// This model refuses to return a picture as wide as the one that it was given.
		"strict": "width",
	} {
		lines := 0
		for line := range strings.Lines(printed) {
			if strings.Contains(line, "/"+model+"/") {
				answer, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output()
				require.NoError(t, err, line)
				assert.Contains(t, string(answer), want, line)
				lines++
			}
		}
		assert.Equal(t, 1, lines, "%s in %s", model, printed)
	}
}
