package api

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestGatewayRoutes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double", "noop")
	mesh.Write(t, dir, map[string]string{"with.dots/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx")})
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway("--allow-host", "models.test", "--max-request-size", "12MiB")
	m.Start("model", "double", "with.dots").AwaitNth(2, `msg=serving`)
	const v2Body = `{"id": "a1", "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2.5]}]}`

	fixture.ShareMesh(t, m, "health", func(t *testing.T, m *mesh.Mesh) {
		require.JSONEq(t, `{"live": true}`, m.Get("/v2/health/live").Body)
		require.JSONEq(t, `{"ready": true}`, m.Get("/v2/health/ready").Body)
		mesh.Until(t, "double is ready", func() bool { return m.Get("/v2/models/double/versions/1/ready").Status == 200 })
		mesh.RequireError(t, m.Get("/v2/models/noop/ready"), 503, "unavailable", "`jetinfer model noop` starts one")
	})

	fixture.ShareMesh(t, m, "metadata", func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, "jetinfer", mesh.Decode[struct{ Name string }](t, m.Get("/v2")).Name)
		require.JSONEq(t, `{"name": "noop", "versions": ["1"], "platform": "onnx",
			"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
			"outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}]}`, m.Get("/v2/models/noop").Body)
		require.Len(t, mesh.Decode[struct{ Models []any }](t, m.Get("/api/models")).Models, 3)
	})

	fixture.ShareMesh(t, m, "infer and predict", func(t *testing.T, m *mesh.Mesh) {
		for _, path := range []string{"/v2/models/double/infer", "/v2/models/double/versions/1/infer"} {
			require.JSONEq(t, `{"model_name": "double", "model_version": "1", "id": "a1",
				"outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [2, 5]}]}`, m.Post(path, v2Body).Body)
		}
		require.JSONEq(t, `{"model": "double", "version": 1, "outputs": {"y": [[6]]}}`, m.Predict("double?version=1", fixture.RowOf(3)).Body)
		require.Equal(t, "6", strings.TrimSpace(m.Predict("double?output=y", fixture.RowOf(3)).Body))
		fixture.RequireRow(t, m.Predict("with.dots", fixture.RowOf(4)), 8)
	})

	// noop has no replica, so whatever answers here is the gateway.
	fixture.ShareMesh(t, m, "the signature is checked before the queue", func(t *testing.T, m *mesh.Mesh) {
		for body, want := range map[string]string{
			`{"x": [[1, 2, 3]]}`: "[-1, 4]", `{"z": [[1, 2, 3, 4]]}`: `"z"`, `{}`: `"x"`, `{"x": [[1, 2, 3, "a"]]}`: "[0][3]", `{"x": [[`: "line 1",
		} {
			mesh.RequireError(t, m.Predict("noop", body), 400, "invalid_input", want)
		}
		mesh.RequireError(t, m.Post("/v2/models/noop/infer", v2Body), 400, "invalid_input", "[-1, 4]")
		mesh.RequireError(t, m.Post("/v2/models/noop/infer", `{"inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}`),
			400, "invalid_input", "FP32")
		mesh.RequireError(t, m.Predict("noop?output=z", fixture.WideRow(4)), 400, "invalid_input", `no output "z"`)
		mesh.RequireError(t, m.Predict("double?vresion=9", fixture.WideRow(4)), 400, "invalid_input", `did you mean "version"?`)
		mesh.RequireError(t, m.Predict("double?timings=on", fixture.WideRow(4)), 400, "invalid_input", "true or false")
		mesh.RequireError(t, m.Post("/api/models/double/predict?output=y", fixture.WideRow(1), "Accept", "text/event-stream"), 400, "invalid_input", "stream of events")
		require.Equal(t, 200, m.Post("/v2/models/double/infer?api-version=1", v2Body).Status)
		mesh.RequireError(t, m.Predict("noop?timeout=5", fixture.WideRow(4)), 400, "invalid_input", "with its unit")
		mesh.RequireError(t, m.Predict("noop?version=x", fixture.WideRow(4)), 400, "invalid_input", "whole number")
	})

	fixture.ShareMesh(t, m, "unknown things", func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("duoble", fixture.RowOf(1)), 404, "not_found", `did you mean "double"?`)
		mesh.RequireError(t, m.Predict("double?version=2", fixture.RowOf(1)), 404, "not_found", "no version 2")
		mesh.RequireError(t, m.Get("/v2/models/"+strings.Repeat("a", 5000)), 404, "not_found", "no model")
		mesh.RequireError(t, m.Get("/nothing"), 404, "not_found", "no route")
		wrong := m.Get("/api/models/double/predict")
		mesh.RequireError(t, wrong, 405, "method_not_allowed", "takes POST")
		require.Equal(t, "POST", wrong.Header.Get("Allow"))
	})

	fixture.ShareMesh(t, m, "large bodies", func(t *testing.T, m *mesh.Mesh) {
		const n = 5 << 19 // 10 MiB as FP32: above the embedded broker's limit, and more than one stored part.
		fixture.RequireWideRow(t, m.Predict("double", fixture.WideRow(n)), n, "2")
		fixture.AwaitNoPayloads(t, fixture.JetStreamOf(t, m))
	})

	fixture.ShareMesh(t, m, "a body above the limit", func(t *testing.T, m *mesh.Mesh) {
		m.Gateway("--max-request-size", "1000")
		mesh.RequireError(t, m.Predict("double", fixture.WideRow(500)), 413, "too_large", "the limit is 1000")
	})

	fixture.ShareMesh(t, m, "web pages are kept out", func(t *testing.T, m *mesh.Mesh) {
		call := func(headers ...string) mesh.Answer {
			return m.Post("/api/models/double/predict", fixture.RowOf(1), headers...)
		}
		for _, origin := range []string{"https://other.test", "null", "http://127.0.0.1:1"} {
			mesh.RequireError(t, call("Origin", origin), 403, "forbidden", "may not call")
		}
		mesh.RequireError(t, call("Host", "other.test"), 403, "forbidden", "--allow-host")
		mesh.RequireError(t, call("Host", "other.test", "Origin", "http://other.test"), 403, "forbidden", "--allow-host")
		mesh.RequireError(t, m.Do(http.MethodGet, "/metrics", "", "Host", "other.test"), 403, "forbidden", "--allow-host")
		fixture.RequireRow(t, call("Origin", m.HTTP), 2)
		fixture.RequireRow(t, call("Host", "localhost:8000"), 2)
		fixture.RequireRow(t, call("Host", "models.test", "Origin", "https://models.test"), 2)
	})
}
