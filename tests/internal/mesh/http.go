package mesh

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

var client = &http.Client{Timeout: Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// Answer is an HTTP response. A request that failed has Status 0 and the error as its Body.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Do sends a request to the gateway. headers are pairs of name and value. It may be called from any goroutine.
func (m *Mesh) Do(method, path, body string, headers ...string) Answer {
	request, err := http.NewRequestWithContext(m.t.Context(), method, m.HTTP+path, strings.NewReader(body))
	if err != nil {
		return Answer{Body: err.Error()}
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
		if pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	response, err := client.Do(request)
	if err != nil {
		return Answer{Body: err.Error()}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return Answer{Body: err.Error()}
	}
	return Answer{Status: response.StatusCode, Header: response.Header, Body: string(content)}
}

// Get is Do for GET.
func (m *Mesh) Get(path string) Answer { return m.Do(http.MethodGet, path, "") }

// Post is Do for POST.
func (m *Mesh) Post(path, body string, headers ...string) Answer {
	return m.Do(http.MethodPost, path, body, headers...)
}

// Predict calls the predict route. model may end in a query.
func (m *Mesh) Predict(model, body string) Answer {
	name, query, _ := strings.Cut(model, "?")
	return m.Post("/api/models/"+name+"/predict?"+query, body)
}

// Queues returns a model's entry in /api/queues, which is empty if there is none.
func (m *Mesh) Queues(model string) status.Queues {
	m.t.Helper()
	for _, queues := range Decode[struct{ Queues []status.Queues }](m.t, m.Get("/api/queues")).Queues {
		if queues.Model == model {
			return queues
		}
	}
	return status.Queues{}
}

// Decode requires a successful answer and reads its JSON.
func Decode[T any](t testing.TB, answer Answer) T {
	t.Helper()
	require.Equal(t, 2, answer.Status/100, "status %d: %s", answer.Status, answer.Body)
	var value T
	require.NoError(t, json.Unmarshal([]byte(answer.Body), &value), answer.Body)
	return value
}

// Output requires a successful answer of the predict route and reads one output.
func Output[T any](t testing.TB, answer Answer, name string) T {
	t.Helper()
	var value T
	outputs := Decode[struct{ Outputs map[string]json.RawMessage }](t, answer).Outputs
	require.NoError(t, json.Unmarshal(outputs[name], &value), "output %q of %.300s", name, answer.Body)
	return value
}

// RequireError requires an error answer with the given status and code, whose message contains text.
func RequireError(t testing.TB, answer Answer, status int, code, text string) {
	t.Helper()
	require.Equal(t, status, answer.Status, answer.Body)
	var failure struct{ Error, Code string }
	require.NoError(t, json.Unmarshal([]byte(answer.Body), &failure), answer.Body)
	require.Equal(t, code, failure.Code, answer.Body)
	require.Contains(t, failure.Error, text)
}
