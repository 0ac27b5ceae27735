package serving

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestQueueBoundsAndDeadlines(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	narrow := fixture.AddProbe(t, dir, "narrow", "queue: {max_requests: 2}")
	fixture.AddChain(t, dir, "through", "narrow")
	fixture.AddProbe(t, dir, "light", "queue: {max_bytes: 2MiB}")
	late, busy := fixture.AddProbe(t, dir, "late"), fixture.AddProbe(t, dir, "busy")
	fixture.AddProbe(t, dir, "left", "queue: {timeout: 1h}")
	fixture.AddProbe(t, dir, "hasty", "queue: {timeout: 100ms}")
	fixture.AddProbe(t, dir, "unserved", "queue: {timeout: 1h}")
	mesh.Write(t, dir, map[string]string{
		"image/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, 3, 224, 224]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, 1]}]\nbatch: true\n",
		"image/model.py":   "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x'].sum(axis=(1, 2, 3))[:, None]}\n",
	})
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	js := fixture.JetStreamOf(t, m)

	fixture.ShareMesh(t, m, "a full queue refuses callers while a step waits for room", func(t *testing.T, m *mesh.Mesh) {
		m.Start("ensemble")
		m.Start("model", "narrow")
		held, queued := narrow.Hold(t, m), m.Send("narrow", fixture.RowOf(1))
		fixture.AwaitLive(t, js, "narrow", 2)
		step := m.Send("through", fixture.RowOf(2))
		mesh.Until(t, "the step waits", func() bool { return m.Queues("narrow").Pending == 1 })

		refused := m.Predict("narrow", fixture.RowOf(3))
		mesh.RequireError(t, refused, 503, "queue_full", "2 requests")
		require.Equal(t, "1", refused.Header.Get("Retry-After"))
		mesh.RequireError(t, fixture.AskNATS(m.Connect(), "narrow", fixture.RowOf(3)), 503, "queue_full", "2 requests")
		mesh.RequireError(t, m.Predict("narrow", fixture.WideRow(1<<18)), 503, "queue_full", "2 requests")
		fixture.AwaitStored(t, js, "OBJ_"+wire.RequestsBucket().Bucket, 0)

		narrow.Release(t)
		fixture.RequireRow(t, <-held, 0)
		fixture.RequireRow(t, <-queued, 2)
		fixture.RequireRow(t, <-step, 4)
		require.Equal(t, [][]float64{{0}, {1}, {2}}, narrow.Runs(t))
	})

	fixture.ShareMesh(t, m, "a queue is bounded in bytes", func(t *testing.T, m *mesh.Mesh) {
		body := fixture.WideRow(200_000)
		m.Send("light", body)
		m.Send("light", body)
		fixture.AwaitLive(t, js, "light", 2)
		mesh.RequireError(t, m.Predict("light", body), 503, "queue_full", "2097152 bytes")
	})

	fixture.ShareMesh(t, m, "64 callers of an image model fit", func(t *testing.T, m *mesh.Mesh) {
		body := `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3, 224, 224], "data": [1` + strings.Repeat(",1", 3*224*224-1) + `]}]}`
		answers := make(chan mesh.Answer, 64)
		for range cap(answers) {
			go func() { answers <- m.Post("/v2/models/image/infer", body) }()
		}
		fixture.AwaitLive(t, js, "image", cap(answers))
		m.Start("model", "image")
		for range cap(answers) {
			require.Contains(t, (<-answers).Body, `"data":[150528]`)
		}
	})

	fixture.ShareMesh(t, m, "with no replica a request fails at its deadline and is never computed", func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("late?timeout=200ms", fixture.RowOf(1)), 504, "deadline_exceeded", "within 200ms")
		fixture.AwaitLive(t, js, "late", 0)
		answer := m.Send("late", fixture.RowOf(2))
		fixture.AwaitLive(t, js, "late", 1)
		m.Start("model", "late")
		fixture.RequireRow(t, <-answer, 4)
		require.Equal(t, [][]float64{{2}}, late.Runs(t))
	})

	fixture.ShareMesh(t, m, "the model's timeout caps the caller's", func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("hasty?timeout=1h", fixture.RowOf(1)), 504, "deadline_exceeded", "within 100ms")
	})

	fixture.ShareMesh(t, m, "requests that end before the queue has confirmed them are withdrawn too", func(t *testing.T, m *mesh.Mesh) {
		for range 50 {
			require.Equal(t, 504, m.Predict("unserved?timeout=20us", fixture.RowOf(1)).Status)
		}
		fixture.AwaitLive(t, js, "unserved", 0)
	})

	fixture.ShareMesh(t, m, "a busy replica skips what a killed gateway left to expire", func(t *testing.T, m *mesh.Mesh) {
		m.Start("model", "busy")
		held := busy.Hold(t, m)
		doomed := m.For(t)
		gateway := doomed.Gateway()
		abandoned := doomed.Send("busy?timeout=2s", fixture.RowOf(1))
		mesh.Until(t, "the request has been queued", func() bool {
			stream, err := js.Stream(t.Context(), wire.StreamName(infer.Live, "busy"))
			return len(abandoned) > 0 || err == nil && stream.CachedInfo().State.LastSeq == 2
		})
		gateway.Kill()
		require.Equal(t, 504, m.Predict("busy?timeout=2s", fixture.RowOf(2)).Status)
		busy.Release(t)
		fixture.RequireRow(t, <-held, 0)
		fixture.AwaitLive(t, js, "busy", 0)
		require.Equal(t, [][]float64{{0}}, busy.Runs(t))
	})

	fixture.ShareMesh(t, m, "a caller who hangs up gives its place back", func(t *testing.T, m *mesh.Mesh) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.HTTP+"/api/models/left/predict", strings.NewReader(fixture.RowOf(1)))
		require.NoError(t, err)
		go http.DefaultClient.Do(request) //nolint:errcheck // It is cancelled before any answer.
		fixture.AwaitLive(t, js, "left", 1)
		hangUp()
		fixture.AwaitLive(t, js, "left", 0)
	})
}

func TestMalformedQueuedMessages(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe", "batch: true", "queue: {timeout: 1h}")
	fixture.AddChain(t, dir, "chain", "probe")
	m := mesh.Up(t, dir)
	js := fixture.JetStreamOf(t, m)

	x := []tensor.Tensor{tensor.New("x", tensor.Shape{1, 1}, []float32{1})}
	envelope := func(inbox string, request infer.Request, stored wire.Stored) []byte {
		return wire.Envelope{Inbox: inbox, Requests: []wire.Request{{Request: request, Stored: stored}}}.Encode()
	}
	good, long := envelope("a", infer.Request{Inputs: x}, wire.Stored{}), strings.Repeat("a", 5000)
	for name, body := range map[string][]byte{
		"empty":            nil,
		"JSON":             []byte(fixture.RowOf(1)),
		"cut short":        good[:len(good)-1],
		"later format":     append([]byte{good[0], 99}, good[2:]...),
		"no requests":      wire.Envelope{Inbox: "a"}.Encode(),
		"no inputs":        envelope("a", infer.Request{}, wire.Stored{}),
		"wrong datatype":   envelope("a", infer.Request{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{1, 1}, []int8{1})}}, wire.Stored{}),
		"bad parameters":   envelope("a", infer.Request{Inputs: x, Parameters: "{"}, wire.Stored{}),
		"no inbox":         envelope("", infer.Request{Inputs: x}, wire.Stored{}),
		"inbox of tokens":  envelope("a b.>", infer.Request{Inputs: x}, wire.Stored{}),
		"long inbox":       envelope(long, infer.Request{Inputs: x}, wire.Stored{}),
		"long id":          envelope("a", infer.Request{ID: strings.Repeat("a", int(js.Conn().MaxPayload())-60)}, wire.Stored{}),
		"missing payload":  envelope("a", infer.Request{}, wire.Stored{Name: "missing", Size: 1 << 60}),
		"negative payload": envelope("a", infer.Request{}, wire.Stored{Name: "missing", Size: -1}),
		"long payload":     envelope("a", infer.Request{}, wire.Stored{Name: long, Size: 1}),
	} {
		t.Run(name, func(t *testing.T) {
			for _, model := range []string{"probe", "chain"} {
				_, err := js.Publish(t.Context(), wire.LiveSubject(model, 1), body)
				require.NoError(t, err)
				fixture.AwaitLive(t, js, model, 0)
			}
			fixture.RequireRow(t, m.Predict("chain", fixture.RowOf(1)), 2)
		})
	}
	fixture.RequireWideRow(t, m.Predict("chain", fixture.WideRow(1<<18)), 1<<18, "2")
	m.Broker.Stop()
}
