package models

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func promptOf(format string, args ...any) string {
	body, _ := json.Marshal(map[string]string{"prompt": fmt.Sprintf(format, args...)})
	return string(body)
}

func engineText(t *testing.T, m *mesh.Mesh, model, body string) string {
	t.Helper()
	return mesh.Output[string](t, m.Predict(model, body), "text")
}

// passThrough returns the engine's own answer.
func passThrough(t *testing.T, m *mesh.Mesh, model, route, body string) gjson.Result {
	t.Helper()
	answer := m.Predict(model, fmt.Sprintf(`{"openai_route": %q, "openai_body": %s}`, route, body))
	return gjson.ParseBytes(mesh.Output[json.RawMessage](t, answer, "openai_answer"))
}

// engineStream is a call of the predict route that streams.
type engineStream struct {
	lines *bufio.Scanner
	leave func()
}

func openEngineStream(t *testing.T, m *mesh.Mesh, model, body string) engineStream {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, m.HTTP+"/api/models/"+model+"/predict", strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Accept", "text/event-stream")
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // leave does.
	require.NoError(t, err)
	s := engineStream{bufio.NewScanner(response.Body), func() { _ = response.Body.Close() }}
	t.Cleanup(s.leave)
	require.Equal(t, http.StatusOK, response.StatusCode)
	return s
}

// next returns an event's data, which does not exist after the last.
func (s engineStream) next() gjson.Result {
	for s.lines.Scan() {
		if data, ok := strings.CutPrefix(s.lines.Text(), "data: "); ok {
			return gjson.Parse(data)
		}
	}
	return gjson.Result{}
}

// rest joins the texts, and returns the last event.
func (s engineStream) rest() (text string, last gjson.Result) {
	for event := s.next(); event.Exists(); event = s.next() {
		text += event.Get("outputs.text").Str
		if event.Get("outputs").Exists() || event.Get("error").Exists() {
			last = event
		}
	}
	return text, last
}

// awaitGone also takes a zombie for gone, since a container may have nobody to collect it.
func awaitGone(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		mesh.Until(t, fmt.Sprint("process ", pid, " has ended"), func() bool {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return err != nil || bytes.Contains(stat, []byte(") Z "))
		})
	}
}
