package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// mirrorSource answers with its inputs and parameters. The parameter `refuse` makes it
// fail until the file `unless` exists.
const mirrorSource = `
import json, os

class Model:
    def predict(self, inputs, parameters):
        if "refuse" in parameters and not os.path.exists(parameters.get("unless", "")):
            raise ValueError(parameters["refuse"])
        return {
            "data": inputs["data"], "picture": inputs["data"], "whole": inputs.get("whole", [0]), "real": inputs.get("real", [[0.0]]),
            "parameters": [json.dumps(dict(parameters), sort_keys=True)],
        }
`

const mirrorConfig = `
inputs:
  - {name: data, datatype: BYTES, shape: [-1]}
  - {name: whole, datatype: INT64, shape: [-1], optional: true}
  - {name: real, datatype: FP32, shape: [-1, -1], optional: true}
outputs:
  - {name: data, datatype: BYTES, shape: [-1]}
  - {name: picture, datatype: BYTES, shape: [-1], content_type: image/png}
  - {name: whole, datatype: INT64, shape: [-1]}
  - {name: real, datatype: FP32, shape: [-1, -1]}
  - {name: parameters, datatype: BYTES, shape: [1]}
`

// mirrorMesh serves two versions of "mirror". No replica hosts "idle" or "idle.too".
func mirrorMesh(t *testing.T) *mesh.Mesh {
	m := mesh.New(t, "--sync", "interval")
	m.Push(mesh.Folder(t, map[string]string{
		"mirror/model.yaml": mirrorConfig, "mirror/1/model.py": mirrorSource, "mirror/2/model.py": mirrorSource,
		"idle/model.yaml": mirrorConfig, "idle/model.py": mirrorSource,
		"idle.too/model.yaml": mirrorConfig, "idle.too/model.py": mirrorSource,
	}))
	m.Replica("model", "mirror")
	return m
}

func clientOutput[T any](t *testing.T, result *client.Result, name string) (value T) {
	t.Helper()
	require.NoError(t, result.Output(name, &value))
	return value
}

func TestClient(t *testing.T) {
	t.Parallel()
	hooks := make(chan client.Task, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var task client.Task
		_ = json.NewDecoder(r.Body).Decode(&task) // An empty task fails the test.
		select {
		case hooks <- task:
		default:
		}
	}))
	t.Cleanup(receiver.Close)
	m := mirrorMesh(t)
	m.Gateway("--webhook-host", receiver.Listener.Addr().String(), "--webhook-secret", "sixteen-bytes-or-more")
	c := &client.Client{URL: m.HTTP + "/"}

	for name, test := range map[string]func(*testing.T, *client.Client){
		"values arrive as they are": clientValues, "forms of input": clientInputForms, "options": clientOptions,
		"errors": clientErrors, "names are data": clientNames, "cancel and retry": clientCancelAndRetry,
		"list": clientList, "behind a proxy": clientProxy,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
	t.Run("webhook", func(t *testing.T) {
		task := fixture.ClientSubmit(t, c, "mirror", "a", &client.SubmitOptions{Webhook: receiver.URL + "/done?a=1&b=2"})
		finished := fixture.ClientFinish(t, c, task.ID, client.Succeeded)
		mesh.Until(t, "the webhook is called", func() bool { return len(hooks) > 0 })
		require.Equal(t, finished, <-hooks)
	})
}

func clientValues(t *testing.T, c *client.Client) {
	whole := []int64{math.MinInt64, 1<<53 + 1, math.MaxInt64}
	result, err := c.Predict(t.Context(), "mirror", map[string]any{
		"data":  []any{[]byte{0xff, 0}, "abcd", "\xfe", []byte(nil), "<null>"},
		"whole": whole,
		"real":  [][]float32{{0.1, math.MaxFloat32}, {float32(math.NaN()), float32(math.Inf(-1))}},
	}, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"data", "parameters", "picture", "real", "whole"}, result.Names())
	for _, name := range []string{"data", "picture"} {
		require.Equal(t, [][]byte{{0xff, 0}, []byte("abcd"), {0xfe}, {}, []byte("<null>")}, clientOutput[[][]byte](t, result, name))
		require.Equal(t, []string{"\xff\x00", "abcd", "\xfe", "", "<null>"}, clientOutput[[]string](t, result, name))
	}
	require.Equal(t, []any{[]byte{0xff, 0}, "abcd", []byte{0xfe}, "", "<null>"}, clientOutput[any](t, result, "data"))
	require.Equal(t, whole, clientOutput[[]int64](t, result, "whole"))
	require.Equal(t, json.Number("9007199254740993"), clientOutput[[]any](t, result, "whole")[1])
	reals := clientOutput[[][2]float32](t, result, "real")
	require.Equal(t, [2]float32{0.1, math.MaxFloat32}, reals[0])
	require.True(t, math.IsNaN(float64(reals[1][0])) && math.IsNaN(clientOutput[[][]float64](t, result, "real")[1][1]))

	require.ErrorContains(t, result.Output("whole", new([]int32)), `output "whole" does not fit a []int32`)
	require.ErrorContains(t, result.Output("whole", new([2]int64)), "has size 3, not 2")
	require.ErrorContains(t, result.Output("whole", new(int64)), "does not fit")
	require.ErrorContains(t, result.Output("whole", whole), "needs a pointer")
	require.ErrorContains(t, result.Output("hole", &whole), `no output "hole"; it has ["data"`)
}

func clientInputForms(t *testing.T, c *client.Client) {
	type Common struct {
		Data []byte `json:"data"`
	}
	type Local struct{ Note string }
	type row struct {
		*Common
		Local `json:"-"`
		Whole *int64      `json:"whole"`
		Real  [][]float32 `json:"real,omitempty"`
	}
	const content = `{"looks": "like JSON"}`
	file, err := os.Open(filepath.Join(mesh.Folder(t, map[string]string{"file": content}), "file"))
	require.NoError(t, err)
	for _, inputs := range []any{
		content, []byte(content), bytes.NewBufferString(content), file,
		&row{Common: &Common{[]byte(content)}}, []Common{{[]byte(content)}},
		map[string]string{"data": content}, json.RawMessage(`{"data": "{\"looks\": \"like JSON\"}"}`),
	} {
		result, err := c.Predict(t.Context(), "mirror", inputs, nil)
		require.NoError(t, err, "%T", inputs)
		require.Equal(t, []string{content}, clientOutput[[]string](t, result, "data"), "%T", inputs)
	}
	require.NoError(t, file.Close(), "the file is still the caller's to close")

	result, err := c.Predict(t.Context(), "mirror", map[string]any{"data": "a", "real": [][]float32{nil, nil}}, nil)
	require.NoError(t, err)
	require.Equal(t, [][]float32{{}, {}}, clientOutput[[][]float32](t, result, "real"))

	circle := map[string]any{}
	circle["data"] = circle
	for want, inputs := range map[string]any{
		"a []string does not name": []string{"a"}, "a <nil> does not name": nil,
		`"data": json: unsupported type`: map[string]any{"data": t.Fail}, "nested more than": circle,
	} {
		_, err := c.Predict(t.Context(), "mirror", inputs, nil)
		require.ErrorContains(t, err, want)
	}
}

func clientOptions(t *testing.T, c *client.Client) {
	parameters := map[string]any{"number": 5, "text": "5", "a&b=c": []string{"+ %"}}
	live, err := c.Predict(t.Context(), "mirror", "a", &client.PredictOptions{Version: 1, Parameters: parameters})
	require.NoError(t, err)
	require.Equal(t, []any{"mirror", 1}, []any{live.Model, live.Version})
	require.JSONEq(t, `{"number": 5, "text": "5", "a&b=c": ["+ %"]}`, clientOutput[[]string](t, live, "parameters")[0])

	options := &client.SubmitOptions{Version: 1, Parameters: parameters, Key: "order 17", Delay: 1500 * time.Microsecond}
	task := fixture.ClientSubmit(t, c, "mirror", "a", options)
	require.Equal(t, "order 17", task.Key)
	finished := fixture.ClientFinish(t, c, task.ID, client.Succeeded)
	require.Equal(t, finished, fixture.ClientSubmit(t, c, "mirror", "a", options))
	_, err = c.Submit(t.Context(), "mirror", "b", options)
	fixture.ClientRequireError(t, err, 409, "conflict", task.ID)

	stored, err := c.Result(t.Context(), task.ID)
	require.NoError(t, err)
	require.Equal(t, live, stored)
	content, contentType, err := c.RawResult(t.Context(), task.ID, "picture")
	require.NoError(t, err)
	require.Equal(t, []string{"a", "image/png"}, []string{string(content), contentType})

	_, err = c.Predict(t.Context(), "idle.too", "a", &client.PredictOptions{Timeout: 10 * time.Millisecond})
	fixture.ClientRequireError(t, err, 504, "deadline_exceeded", "")
}

func clientErrors(t *testing.T, c *client.Client) {
	_, err := c.Predict(t.Context(), "mirror", map[string]any{"data": "a", "whole": 0.5}, nil)
	fixture.ClientRequireError(t, err, 400, "invalid_input", `"whole"`)
	_, err = c.Wait(t.Context(), "mirror-"+strings.Repeat("a", 24))
	fixture.ClientRequireError(t, err, 404, "not_found", "there is no task")
	for _, address := range []string{"", "127.0.0.1:8000", "nats://user:secret@127.0.0.1", c.URL + "?a=b"} {
		_, err = (&client.Client{URL: address}).Wait(t.Context(), "a")
		require.EqualError(t, err, "jetinfer: Client.URL must have the form http://127.0.0.1:8000")
	}
	_, err = (&client.Client{URL: strings.Replace(c.URL, "http:", "https:", 1)}).Wait(t.Context(), "a")
	require.ErrorIs(t, err, http.ErrSchemeMismatch)
}

func clientNames(t *testing.T, c *client.Client) {
	task := fixture.ClientSubmit(t, c, "mirror", "a", nil)
	for _, id := range []string{task.ID + "/result", task.ID + "?wait=1s", task.ID + "#", "../models", "retry", "100%"} {
		_, err := c.Status(t.Context(), id)
		fixture.ClientRequireError(t, err, 404, "not_found", "there is no task")
	}
	_, err := c.Predict(t.Context(), "mirror/tasks?", "a", nil)
	fixture.ClientRequireError(t, err, 404, "not_found", "there is no model")
	_, err = c.RetryFailed(t.Context(), "&model=mirror")
	fixture.ClientRequireError(t, err, 404, "not_found", "there is no model")
	for _, id := range []string{"", ".", ".."} {
		_, err := c.Retry(t.Context(), id)
		require.ErrorContains(t, err, "cannot be a model's name or a task's id")
	}
}

func clientCancelAndRetry(t *testing.T, c *client.Client) {
	delayed := fixture.ClientSubmit(t, c, "mirror", "a", &client.SubmitOptions{Delay: time.Hour})
	require.Equal(t, time.Hour, delayed.DueAt.Sub(delayed.SubmittedAt))
	_, err := c.Result(t.Context(), delayed.ID)
	fixture.ClientRequireError(t, err, 409, "not_finished", "queued")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = c.Wait(ctx, delayed.ID)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	cancelled, err := c.Cancel(t.Context(), delayed.ID)
	require.NoError(t, err)
	require.Equal(t, cancelled, fixture.ClientFinish(t, c, delayed.ID, client.Cancelled))
	_, err = c.Retry(t.Context(), delayed.ID)
	require.NoError(t, err)
	fixture.ClientFinish(t, c, delayed.ID, client.Succeeded)

	dir := t.TempDir()
	refused := fixture.ClientSubmit(t, c, "mirror", "a", &client.SubmitOptions{Parameters: map[string]any{"refuse": "not yet", "unless": filepath.Join(dir, "mended")}})
	require.Equal(t, "invalid_input", fixture.ClientFinish(t, c, refused.ID, client.Failed).Code)
	_, err = c.Result(t.Context(), refused.ID)
	fixture.ClientRequireError(t, err, 400, "invalid_input", "not yet")
	mesh.Write(t, dir, map[string]string{"mended": ""})
	retried, err := c.RetryFailed(t.Context(), "")
	require.NoError(t, err)
	require.Equal(t, 1, retried)
	fixture.ClientFinish(t, c, refused.ID, client.Succeeded)
}

func clientList(t *testing.T, c *client.Client) {
	var want []string
	for range 205 { // Three pages.
		want = append(want, fixture.ClientSubmit(t, c, "idle", "a", nil).ID)
	}
	tasks := c.List(t.Context(), &client.ListOptions{Model: "idle", State: client.Queued})
	for _, n := range []int{150, len(want)} {
		var got []string
		for task, err := range tasks {
			require.NoError(t, err)
			got = append(got, task.ID)
			if len(got) == n && n < len(want) {
				break
			}
		}
		require.Equal(t, want[:n], got)
	}
	var errs []error
	for _, err := range c.List(t.Context(), &client.ListOptions{State: "done"}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	fixture.ClientRequireError(t, errs[0], 400, "invalid_input", `state "done"`)
}

func clientProxy(t *testing.T, direct *client.Client) {
	target, err := url.Parse(direct.URL)
	require.NoError(t, err)
	var outages atomic.Int32
	forward := http.StripPrefix("/mesh", httputil.NewSingleHostReverseProxy(target))
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if outages.Add(-1) >= 0 {
			http.Error(w, "<h1>no upstream</h1>", http.StatusBadGateway)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	defer proxy.Close()
	c := &client.Client{URL: proxy.URL + "/mesh", HTTPClient: proxy.Client()}
	task := fixture.ClientSubmit(t, c, "mirror", "a", nil)

	outages.Store(3)
	_, err = c.Status(t.Context(), task.ID)
	fixture.ClientRequireError(t, err, 502, "", "no upstream")
	fixture.ClientFinish(t, c, task.ID, client.Succeeded)

	_, err = (&client.Client{URL: c.URL}).Wait(t.Context(), task.ID)
	require.ErrorContains(t, err, "certificate")
}

// clientPolls counts the requests that have begun.
type clientPolls struct{ atomic.Int32 }

func (p *clientPolls) RoundTrip(r *http.Request) (*http.Response, error) {
	p.Add(1)
	return http.DefaultTransport.RoundTrip(r)
}

func TestClientWaitOutlastsRestarts(t *testing.T) {
	t.Parallel()
	m := mirrorMesh(t)
	gateway := m.Gateway()
	id := fixture.ClientSubmit(t, &client.Client{URL: m.HTTP}, "idle", "a", nil).ID

	var polls clientPolls
	var task client.Task
	ended := make(chan error, 1)
	c := &client.Client{URL: m.HTTP, HTTPClient: &http.Client{Transport: &polls}}
	go func() {
		var err error
		task, err = c.Wait(t.Context(), id)
		ended <- err
	}()
	awaitPoll := func(n int32) {
		mesh.Until(t, "Wait asks again", func() bool { return polls.Load() >= n || len(ended) > 0 })
	}
	awaitPoll(1)
	gateway.Stop()
	awaitPoll(polls.Load() + 1)
	gateway = m.Gateway("--http", strings.TrimPrefix(m.HTTP, "http://"))
	gateway.Kill()
	m.Gateway("--http", strings.TrimPrefix(m.HTTP, "http://"))
	m.Broker.Stop()
	m.Restart()
	m.Restart()
	m.Replica("model", "idle")

	mesh.Until(t, "Wait returns", func() bool { return len(ended) > 0 })
	require.NoError(t, <-ended)
	require.Equal(t, client.Succeeded, task.State)
}
