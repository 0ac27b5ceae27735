package httpapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// refusal asks a router that has no mesh, so the request must be refused before its handler runs.
func refusal(t *testing.T, method, target string) string {
	answer := httptest.NewRecorder()
	(&api{}).router(http.NotFoundHandler()).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, target, nil))
	require.Equal(t, http.StatusBadRequest, answer.Code, target)
	var failure infer.Error
	require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &failure))
	require.Equal(t, infer.InvalidInput, failure.Code)
	return failure.Message
}

func TestEveryAPIRouteRefusesAnUnknownKey(t *testing.T) {
	require.NoError(t, chi.Walk((&api{}).router(http.NotFoundHandler()), func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if strings.HasPrefix(pattern, "/api/") {
			require.Contains(t, refusal(t, method, pattern+"?colour=red"), `unknown key "colour"`)
		}
		return nil
	}))
}

func TestARefusedQueryNamesWhatWasMeant(t *testing.T) {
	const predict = "POST /api/models/m/predict?"
	for request, want := range map[string]string{
		predict + "vresion=9":                 `did you mean "version"?`,
		predict + "Version=9":                 `did you mean "version"?`,
		predict + "version=1&language=de":     `did you mean "param.language"?`,
		predict + "params.language=de":        `did you mean "param.language"?`,
		predict + "param_timeout=1":           `did you mean "param.timeout"?`,
		predict + "max_output=3":              `parameter would be "param.max_output"`,
		predict + "=3":                        `unknown key ""`,
		predict + "version=1&version=2":       "?version is given 2 times",
		predict + "timings=true;version=2":    "the query cannot be read",
		predict + "version=%zz":               "the query cannot be read",
		"POST /api/models/m/tasks?timeout=1s": "This route takes version, priority, delay, webhook, param.NAME",
		"POST /api/tasks/retry?modle=m":       `did you mean "model"?`,
		"GET /api/tasks?param.k=1":            `choose from "model", "state"`,
		"GET /api/models?name=m":              "this route takes no query",
	} {
		method, target, _ := strings.Cut(request, " ")
		require.Contains(t, refusal(t, method, target), want)
	}
}

func TestOpenAPIHasTheQueryKeysOfEachAPIRoute(t *testing.T) {
	built, err := buildOpenAPI()
	require.NoError(t, err)
	text, err := json.Marshal(built)
	require.NoError(t, err)
	document, err := openapi3.NewLoader().LoadFromData(text)
	require.NoError(t, err)
	unseen := map[string][]string{}
	for _, route := range (&api{}).routes(nil) {
		if route.query != nil {
			unseen[route.name] = route.query
		}
	}
	for path, item := range document.Paths.Map() {
		if !strings.HasPrefix(path, "/api/") {
			continue
		}
		for method, operation := range item.Operations() {
			var described []string
			for _, parameter := range operation.Parameters {
				if parameter.Value.In == openapi3.ParameterInQuery {
					described = append(described, strings.Replace(parameter.Value.Name, "parameters", anyParameter, 1))
				}
			}
			require.ElementsMatch(t, unseen[method+" "+path], described, "%s %s", method, path)
			delete(unseen, method+" "+path)
		}
	}
	require.Empty(t, unseen)
}
