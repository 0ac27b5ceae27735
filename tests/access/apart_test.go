package access

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

// leaky prints each text, as a model under development does, and fails as the text says.
const leaky = `
import os, sys

def answer(inputs):
    text = inputs["text"].item().decode()
    print("got", text, file=sys.stderr, flush=True)
    if text == "exit":
        os._exit(3)
    if text == "raise":
        raise ConnectionError("postgres://app:private@db.internal/orders")
    if text == "refuse":
        raise ValueError("that text is too rude")
    return {"n": [1]}

class Plain:
    def predict(self, inputs):
        return answer(inputs)

class Streaming:
    def predict(self, inputs):
        yield {"n": [0]}
        yield answer(inputs)
`

// hidden is in all that a client must not see.
const hidden = "private"

type sharedMesh struct {
	guardedMesh
	// hook is the URL of a webhook, whose bodies arrive in hooked.
	hook   string
	hooked chan string
}

func TestClientsAreKeptApart(t *testing.T) {
	t.Parallel()
	hooked := make(chan string, 8)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		hooked <- string(body)
	}))
	t.Cleanup(hook.Close)
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "sum", 1, "sequence: true")
	f.AddEnsemble(t, "wrapped", "x", `a: {model: sum, inputs: {x: x}}`, `{name: n, from: a.n}`)
	const text = "inputs: [{name: text, datatype: BYTES, shape: [1]}]\n"
	const signature = text + "outputs: [{name: n, datatype: INT64, shape: [1]}]\nparameters: {password: private}\n"
	mesh.Write(t, f.Dir, map[string]string{
		"leaky/model.py": leaky + "Model = Plain", "leaky/model.yaml": signature + "tasks: {attempts: 1}",
		"ticker/model.py": leaky + "Model = Streaming", "ticker/model.yaml": signature + "streaming: true",
		"broken/model.py": "raise OSError('/srv/private/weights')", "broken/model.yaml": signature,
		"outer/model.yaml": "runtime: ensemble\n" + text + "steps: {a: {model: leaky, inputs: {text: text}}}\noutputs: [{name: n, from: a.n}]",
	})
	m := sharedMesh{hook: hook.URL, hooked: hooked}
	m.Mesh = mesh.Up(t, f.Dir, "--keys", fixture.KeysFile(t, fixture.UsualKeys()), "--sync=interval",
		"--webhook-host", strings.TrimPrefix(hook.URL, "http://"), "--webhook-secret", "whsec_"+strings.Repeat("abcd", 10))

	t.Run("sequences", m.keepsSequencesApart)
	t.Run("a crash", m.hidesOutput)
	t.Run("an exception", m.hidesExceptions)
	t.Run("a failed load", m.hidesTracebacks)
	t.Run("gRPC", func(t *testing.T) {
		pyclient.Run(t, mesh.Path("tests/testdata/access/apart.py"), m.GRPC, fixture.KeyOf("admin"), fixture.KeyOf("shop"), fixture.KeyOf("lab"))
	})
}

func (m sharedMesh) keepsSequencesApart(t *testing.T) {
	overHTTP := func(name string) func(model, parameters string, x int) string {
		return func(model, parameters string, x int) string {
			body := fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [%d]}], "parameters": %s}`, x, parameters)
			return m.For(t).Post("/v2/models/"+model+"/infer", body, fixture.Bearer(name)...).Body
		}
	}
	overNATS := func(name string) func(model, parameters string, x int) string {
		conn := m.connect(t, name)
		return func(model, parameters string, x int) string {
			header := nats.Header{"Jetinfer-Parameters": {parameters}}
			return string(fixture.RequestNATS(t, conn, "jetinfer.infer."+model, fixture.SumBody(x), header).Data)
		}
	}
	callers := []func(string, string, int) string{overHTTP("shop"), overHTTP("lab"), overHTTP("admin"), overNATS("shop"), overNATS("lab")}
	const start, next, end = `{"sequence_id": 7, "sequence_start": true}`, `{"sequence_id": 7}`, `{"sequence_id": 7, "sequence_end": true}`
	for _, model := range []string{"sum", "wrapped"} {
		for i, call := range callers {
			require.Contains(t, call(model, next, 1), fixture.SequenceLost, "caller %d of %s", i, model)
			require.Contains(t, call(model, start, 1000*(i+1)), fmt.Sprintf("[%d]", 1000*(i+1)))
		}
		for i, call := range callers {
			require.Contains(t, call(model, end, 1), fmt.Sprintf("[%d]", 1000*(i+1)+1), "caller %d of %s", i, model)
		}
	}
}

func textBody(text string) string { return fmt.Sprintf(`{"text": [%q]}`, text) }

// failures gives all the ways in which a client hears that a text has failed.
func (m sharedMesh) failures(t *testing.T, text string) []string {
	own, conn, body := m.For(t), m.connect(t, "shop"), textBody(text)
	submit := func() mesh.Answer {
		return own.Post("/api/models/leaky/tasks?webhook="+url.QueryEscape(m.hook), body, append(fixture.Bearer("shop"), "Idempotency-Key", text)...)
	}
	var submitted client.Task
	require.NoError(t, json.Unmarshal([]byte(submit().Body), &submitted))
	get := func(path string) string { return own.Do(http.MethodGet, path, "", fixture.Bearer("shop")...).Body }
	return []string{
		get("/api/tasks/" + submitted.ID + "?wait=4m"),
		get("/api/tasks/" + submitted.ID + "/result"),
		get("/api/tasks?state=failed"),
		submit().Body,
		<-m.hooked,
		string(fixture.RequestNATS(t, conn, "jetinfer.result."+submitted.ID, "", nil).Data),
		string(fixture.RequestNATS(t, conn, "jetinfer.infer.leaky", body, nil).Data),
		own.Post("/api/models/leaky/predict", body, fixture.Bearer("shop")...).Body,
		own.Post("/api/models/outer/predict", body, fixture.Bearer("shop")...).Body,
		own.Post("/api/models/ticker/predict", body, append(fixture.Bearer("shop"), "Accept", "text/event-stream")...).Body,
	}
}

func (m sharedMesh) hidesOutput(t *testing.T) {
	own := m.For(t)
	for _, model := range []string{"leaky", "ticker"} {
		answer := own.Post("/api/models/"+model+"/predict", textBody("a private letter"), append(fixture.Bearer("lab"), "Accept", "text/event-stream")...)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	for _, failure := range m.failures(t, "exit") {
		require.Contains(t, failure, "exited with status 3")
		require.NotContains(t, failure, "got ")
	}
	require.NotContains(t, own.Post("/api/models/leaky/predict", textBody("exit"), fixture.Bearer("admin")...).Body, "got ")
	m.Broker.Await(`its last output:\W+n?got a private letter`)
}

func (m sharedMesh) hidesExceptions(t *testing.T) {
	own := m.For(t)
	for _, failure := range m.failures(t, "raise") {
		require.Contains(t, failure, "model_failed")
		require.NotContains(t, failure, hidden)
	}
	require.Contains(t, own.Do(http.MethodGet, "/api/tasks", "", fixture.Bearer("admin")...).Body, "app:private@db.internal")
	require.Contains(t, own.Post("/api/models/outer/predict", textBody("raise"), fixture.Bearer("admin")...).Body, "app:private@db.internal")
	mesh.RequireError(t, own.Post("/api/models/leaky/predict", textBody("refuse"), fixture.Bearer("shop")...), http.StatusBadRequest, "invalid_input", "too rude")
}

func (m sharedMesh) hidesTracebacks(t *testing.T) {
	own := m.For(t)
	m.Broker.Await("cannot load.*/srv/private/weights")
	get := func(path, name string) string { return own.Do(http.MethodGet, path, "", fixture.Bearer(name)...).Body }
	mesh.Until(t, "the gateway knows of the failure", func() bool { return strings.Contains(get("/api/replicas", "admin"), "/srv/private/weights") })
	for _, name := range []string{"shop", "admin"} {
		for _, answer := range []string{
			get("/v2/models/broken/ready", name),
			own.Post("/v2/repository/index", "{}", fixture.Bearer(name)...).Body,
			own.Post("/api/models/broken/predict?timeout=1s", textBody("a"), fixture.Bearer(name)...).Body,
		} {
			require.Contains(t, answer, "failed to load")
			require.NotRegexp(t, "private|Traceback", answer)
		}
	}
	for _, path := range []string{"/api/models", "/v1/models", "/v2/models/leaky", "/v2/models/leaky/config", "/v2/models/outer/config"} {
		require.NotContains(t, get(path, "shop"), hidden, path)
	}
}
