package api

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

const jsonSizeHeader = "Inference-Header-Content-Length"

// protocolMesh serves the models that the scripts in testdata/clients call.
func protocolMesh(t *testing.T) *mesh.Mesh {
	const scores = "inputs: [{name: scores, datatype: FP32, shape: [-1, -1]}]\n"
	const text = "inputs: [{name: text, datatype: BYTES, shape: [-1]}]\n"
	const mirror = scores + "outputs: [{name: same, datatype: FP32, shape: [-1, -1]}, {name: seen, datatype: BYTES, shape: [-1]}]\nbatch: {max_rows: 8}"
	return mesh.Up(t, mesh.Folder(t, map[string]string{
		"echo/model.onnx":      mesh.Read(t, "shared/runtime/onnx/testdata/echo.onnx"),
		"mirror/model.py":      mesh.Read(t, "tests/testdata/clients/mirror.py"),
		"mirror/model.yaml":    mirror,
		"stats/model.yaml":     scores + "steps: {a: {model: mirror, inputs: {scores: scores}}}\noutputs: [{name: same, from: a.same}]",
		"letters/model.py":     mesh.Read(t, "tests/testdata/clients/letters.py"),
		"letters/model.yaml":   text + "outputs: [{name: vector, datatype: FP64, shape: [-1, -1]}]\nordered: true",
		"sentences/model.yaml": text + "steps: {a: {model: letters, inputs: {text: text}}}\noutputs: [{name: copy, from: a.vector}, {name: embedding, from: a.vector}]",
		"sum/model.py": "class Model:\n    def predict(self, inputs, state):\n" +
			"        state['total'] = state.get('total', 0) + inputs['x']\n        return {'total': state['total']}\n",
		"sum/model.yaml": "inputs: [{name: x, datatype: INT64, shape: [1]}]\noutputs: [{name: total, datatype: INT64, shape: [1]}]\nsequence: {idle: 10m}",
	}), "--max-request-size", "4MiB")
}

func clientScript(name string) string { return mesh.Path("tests/testdata/clients", name) }

func TestProtocols(t *testing.T) {
	t.Parallel()
	m := protocolMesh(t)
	for name, test := range map[string]func(*testing.T, *mesh.Mesh){
		"tritonclient": func(t *testing.T, m *mesh.Mesh) {
			require.Contains(t, pyclient.Run(t, clientScript("triton_http.py"), strings.TrimPrefix(m.HTTP, "http://")), "passed")
		},
		"openai": func(t *testing.T, m *mesh.Mesh) {
			require.Contains(t, pyclient.Run(t, clientScript("openai_embeddings.py"), m.HTTP), "passed")
		},
		"OpenAPI":             testAnswersFitOpenAPI,
		"binary bodies":       testBinaryBodies,
		"compressed bodies":   testCompressedBodies,
		"compressed answers":  testCompressedAnswers,
		"trace context":       testTraceContext,
		"bodies from Windows": testWindowsBodies,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, m.For(t))
		})
	}
}

func rawFloats(values ...float32) string { return string(tensor.New("", nil, values).Data) }

// requireBinary requires a binary answer whose tensors start with data, and returns its JSON.
func requireBinary(t *testing.T, answer mesh.Answer, data string) string {
	t.Helper()
	require.Equal(t, 200, answer.Status, answer.Body)
	require.Equal(t, "application/octet-stream", answer.Header.Get("Content-Type"))
	size, err := strconv.Atoi(answer.Header.Get(jsonSizeHeader))
	require.NoError(t, err)
	require.Equal(t, data, answer.Body[size:size+len(data)])
	return answer.Body[:size]
}

func testBinaryBodies(t *testing.T, m *mesh.Mesh) {
	conn, data := m.Connect(), rawFloats(1, 2, 3)
	const text = `{"inputs": [{"name": "scores", "datatype": "FP32", "shape": [1, 3], "parameters": {"binary_data_size": 12}}],
		"parameters": {"binary_data_output": true}}`
	for size, body := range map[string]string{"0": data, strconv.Itoa(len(text)): text + data} {
		require.Contains(t, requireBinary(t, m.Post("/v2/models/mirror/infer", body, jsonSizeHeader, size), data), `"shape":[1,3]`)
		requireBinary(t, fixture.AskNATS(conn, "mirror", body, strings.ToLower(jsonSizeHeader), size), data)

		id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/mirror/tasks", body, jsonSizeHeader, size)).ID
		require.Equal(t, [][]float64{{1, 2, 3}}, mesh.Output[[][]float64](t, m.Get("/api/tasks/"+id+"/result?wait=5m"), "same"))
		requireBinary(t, m.Get("/api/tasks/"+id+"/result?binary=true"), data)
	}
	mesh.RequireError(t, m.Post("/v2/models/mirror/infer", text+data), 400, "invalid_input", jsonSizeHeader)
	mesh.RequireError(t, fixture.AskNATS(conn, "mirror", text+data), 400, "invalid_input", jsonSizeHeader)
	mesh.RequireError(t, m.Post("/api/models/letters/predict", "a", jsonSizeHeader, "0"), 501, "unsupported", "/v2/models/letters/infer")

	const classified = `{"inputs": [{"name": "scores", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}],
		"outputs": [{"name": "same", "parameters": {"classification": 1}}]}`
	require.Contains(t, fixture.AskNATS(conn, "mirror", classified).Body, `"data":["2.000000:1"]`)
	require.Equal(t, "2.000000:1", m.Post("/v2/models/mirror/infer?output=same", classified).Body)
	mesh.RequireError(t, m.Post("/api/models/mirror/tasks", classified), 501, "unsupported", "classification")
}

func compressed(t *testing.T, encoding, text string) string {
	var body bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&body)
	if encoding == "deflate" {
		w = zlib.NewWriter(&body)
	}
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return body.String()
}

func testCompressedBodies(t *testing.T, m *mesh.Mesh) {
	post := func(encoding, body string) mesh.Answer {
		return m.Post("/api/models/mirror/predict", body, "Content-Encoding", encoding)
	}
	const text = `{"scores": [[1, 2]]}`
	for _, encoding := range []string{"gzip", "deflate"} {
		body := compressed(t, encoding, text)
		require.Equal(t, [][]float64{{1, 2}}, mesh.Output[[][]float64](t, post(encoding, body), "same"))
		mesh.RequireError(t, post(encoding, body[:len(body)-2]), 400, "invalid_input", "broke off")
		mesh.RequireError(t, post(encoding, body[:len(body)-1]+"\xaa"), 400, "invalid_input", "checksum")
		mesh.RequireError(t, post(encoding, text), 400, "invalid_input", "not in its Content-Encoding")
		mesh.RequireError(t, post(encoding, compressed(t, encoding, text+strings.Repeat(" ", 5<<20))), 413, "too_large", "the limit is 4194304")
	}
	mesh.RequireError(t, fixture.AskNATS(m.Connect(), "letters", "a", "Content-Encoding", "gzip"), 501, "unsupported", "over NATS")
	mesh.RequireError(t, post("br", text), 501, "unsupported", "use gzip or deflate")
}

func testCompressedAnswers(t *testing.T, m *mesh.Mesh) {
	large := `{"scores": [[1` + strings.Repeat(",1", 20000) + `]]}`
	ask := func(body, accepted string) mesh.Answer {
		return m.Post("/api/models/mirror/predict", body, "Accept-Encoding", accepted)
	}
	for accepted, want := range map[string]string{
		"gzip, deflate, br": "gzip", "br, Deflate": "deflate", "gzip;q=0.5, deflate": "deflate", "gzip; q=0": "", "br": "", "identity, gzip;q=0.1": "",
	} {
		require.Equal(t, want, ask(large, accepted).Header.Get("Content-Encoding"), accepted)
	}
	reader, err := gzip.NewReader(strings.NewReader(ask(large, "gzip").Body))
	require.NoError(t, err)
	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, ask(large, "identity").Body, string(text))
	require.Empty(t, ask(`{"scores": [[1]]}`, "gzip").Header.Get("Content-Encoding"))

	for accepted, want := range map[string]string{"deflate": "deflate", "gzip, deflate": ""} {
		answer := m.Post("/v2/models/mirror/infer", rawFloats(make([]float32, 1<<14)...), jsonSizeHeader, "0", "Accept-Encoding", accepted)
		require.Equal(t, want, answer.Header.Get("Content-Encoding"), accepted)
	}
}

// testTraceContext reads what the APIs put in the queue, which an ordered model's requests always pass through.
func testTraceContext(t *testing.T, m *mesh.Mesh) {
	conn := m.Connect()
	queued, err := conn.SubscribeSync(wire.LiveSubject("letters", 1))
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	headersOf := func(mark string) map[string]string {
		for {
			msg, err := queued.NextMsg(mesh.Patience)
			require.NoError(t, err)
			envelope, err := wire.DecodeEnvelope(msg.Data)
			require.NoError(t, err)
			if request := envelope.Requests[0]; request.Parameters == infer.Parameters(fmt.Sprintf(`{"mark":%q}`, mark)) {
				return request.Headers
			}
		}
	}
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	const parent = "00-" + traceID + "-00f067aa0ba902b7-01"
	require.Equal(t, 200, m.Post("/api/models/sentences/predict?param.mark=http", "a", "traceparent", parent, "tracestate", "a=1").Status)
	require.Equal(t, 200, fixture.AskNATS(conn, "sentences", "a", "Jetinfer-Parameters", `{"mark": "nats"}`, "Traceparent", parent, "tracestate", "a=1").Status)
	for _, mark := range []string{"http", "nats"} {
		headers := headersOf(mark)
		require.Contains(t, headers["traceparent"], traceID, mark)
		require.Equal(t, "a=1", headers["tracestate"], mark)
	}
	require.Equal(t, 200, m.Post("/api/models/letters/predict?param.mark=bad", "a", "traceparent", parent+"0", "tracestate", "a=1").Status)
	require.Empty(t, headersOf("bad"))
}

func testWindowsBodies(t *testing.T, m *mesh.Mesh) {
	conn := m.Connect()
	const v2 = "{\n\"inputs\": [{\"name\": \"text\", \"datatype\": \"BYTES\", \"shape\": [1],\n\"data\": [\"é b\"]}]}\n"
	const flat = "{\n\"text\": \"é b\"}\n"
	post := func(path string) func(string) mesh.Answer {
		return func(body string) mesh.Answer { return m.Post(path, body) }
	}
	overNATS := func(body string) mesh.Answer { return fixture.AskNATS(conn, "letters", body) }
	for _, api := range []struct {
		body string
		ask  func(string) mesh.Answer
	}{
		{flat, post("/api/models/letters/predict")}, {flat, post("/v2/models/letters/generate")}, {v2, post("/v2/models/letters/infer")},
		{"{\"model\": \"letters\",\n\"input\": \"é b\"}\n", post("/v1/embeddings")}, {flat, overNATS}, {v2, overNATS},
		{v2, func(body string) mesh.Answer {
			return m.Post("/v2/models/letters/infer", body, jsonSizeHeader, strconv.Itoa(len(body)))
		}},
		{flat, func(body string) mesh.Answer {
			return m.Get("/api/tasks/" + mesh.Decode[struct{ ID string }](t, m.Post("/api/models/letters/tasks", body)).ID + "/result?wait=5m")
		}},
	} {
		crlf := "\ufeff" + strings.ReplaceAll(api.body, "\n", "\r\n")
		var wide []byte
		for _, r := range crlf {
			wide = append(wide, byte(r), byte(r>>8))
		}
		for _, body := range []string{api.body, crlf, string(wide)} {
			require.Contains(t, api.ask(body).Body, "[4,1,0.3333333333333333]", "%q", body)
		}
	}
}

func TestNATSExamples(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Path("examples/digits"))
	fixture.AwaitNATSAPI(t, m.Connect(), "digits")
	image := mesh.Path("examples/digits/samples/7.png")
	output, err := exec.CommandContext(t.Context(), "go", "run", mesh.Path("examples/nats"), m.NATS, image).CombinedOutput()
	require.NoError(t, err, string(output))
	require.Equal(t, "digit: 7\nmlp: 7\n", string(output))
	require.Equal(t, "digit: 7\nmlp: 7\ntask: 7\n", pyclient.Run(t, mesh.Path("examples/nats/call.py"), m.NATS, image))
}
