package api

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestNATSCallersWithoutGateway(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe")
	fixture.AddChain(t, dir, "twice", "probe", "probe")
	m := mesh.New(t, "--config", mesh.Folder(t, map[string]string{"nats.conf": "max_payload: 1MB"})+"/nats.conf")
	m.Push(dir)
	m.Start("ensemble")
	m.Replica("model", "probe")
	conn, js := m.Connect(), fixture.JetStreamOf(t, m)
	fixture.AwaitNATSAPI(t, conn, "probe")
	fixture.AwaitNATSAPI(t, conn, "twice")

	t.Run("each form is answered in kind", func(t *testing.T) {
		fixture.RequireRow(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1)), 2)
		fixture.RequireRow(t, fixture.AskNATS(conn, "twice", fixture.RowOf(1), "jetinfer-parameters", `{"factor": 3}`, "Jetinfer-Version", "1"), 9)
		require.JSONEq(t, `{"model_name": "probe", "model_version": "1", "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 1], "data": [6]}]}`,
			fixture.AskNATS(conn, "probe", `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [3]}]}`).Body)
	})

	// This comes before any other use of the bucket: a caller must find it there.
	t.Run("bodies above the message limit go through the bucket", func(t *testing.T) {
		const n = 1 << 20
		bucket, err := js.ObjectStore(t.Context(), "jetinfer-payloads")
		require.NoError(t, err)
		_, err = bucket.PutString(t.Context(), "question", fixture.WideRow(n))
		require.NoError(t, err)
		answer := fixture.AskNATS(conn, "twice", "", "Jetinfer-Object", "question")
		require.Equal(t, 200, answer.Status, answer.Body)
		answer.Body, err = bucket.GetString(t.Context(), answer.Header.Get("Jetinfer-Object"))
		require.NoError(t, err)
		fixture.RequireWideRow(t, answer, n, "4")
		fixture.AwaitNoPayloads(t, js)
	})

	t.Run("errors set micro's headers", func(t *testing.T) {
		answer := fixture.AskNATS(conn, "probe", fixture.RowOf(-2))
		mesh.RequireError(t, answer, 500, "model_failed", "the probe broke")
		require.Contains(t, answer.Header.Get(micro.ErrorHeader), "the probe broke")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", `{"z": 1}`), 400, "invalid_input", `"z"`)
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Version", "2"), 404, "not_found", "no version 2")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Parameters", "[]"), 400, "invalid_input", "JSON object")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", "", "Jetinfer-Object", "missing"), 400, "invalid_input", `no object "missing"`)
	})

	t.Run("a header that would be ignored is refused", func(t *testing.T) {
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "jetinfer-vresion", "2"), 400, "invalid_input", "did you mean Jetinfer-Version?")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Language", "de"), 400, "invalid_input", "choose from Jetinfer-Version")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Version", "1", "jetinfer-version", "2"), 400, "invalid_input", "two values")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Timings", "on"), 400, "invalid_input", "true or false")
		require.Contains(t, fixture.AskNATS(conn, "probe", fixture.RowOf(1), "Jetinfer-Timings", "True", "X-Own", "1").Body, `"timings"`)
	})

	t.Run("an overlong object name harms nothing", func(t *testing.T) {
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", "", "Jetinfer-Object", strings.Repeat("a", 5000)), 400, "invalid_input", "5000 bytes")
		mesh.RequireError(t, fixture.AskNATS(conn, "probe", "", "Jetinfer-Object", "missing"), 400, "invalid_input", `no object "missing"`)
	})
}

func TestNATSCallersWithoutReplica(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := fixture.AddProbe(t, dir, "with.dots")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	conn := m.Connect()
	fixture.AwaitNATSAPI(t, conn, p.Name)
	mesh.RequireError(t, fixture.AskNATS(conn, "other", fixture.RowOf(1)), 404, "not_found", `no model "other"`)
	mesh.RequireError(t, fixture.AskNATS(conn, p.Name, fixture.RowOf(1), "Jetinfer-Timeout", "100ms"), 504, "deadline_exceeded", "did not answer")

	js := fixture.JetStreamOf(t, m)
	fixture.AwaitLive(t, js, p.Name, 0)
	answer := make(chan mesh.Answer, 1)
	go func() { answer <- fixture.AskNATS(conn, p.Name, fixture.RowOf(2)) }()
	fixture.AwaitLive(t, js, p.Name, 1)
	m.Replica("model", p.Name)
	fixture.RequireRow(t, <-answer, 4)

	// The gateway and the replica both hold the subject now, and only one of them may admit a request.
	for range 20 {
		fixture.RequireRow(t, fixture.AskNATS(conn, p.Name, fixture.RowOf(3)), 6)
	}
	fixture.AwaitLive(t, js, p.Name, 0)
	require.Len(t, p.Runs(t), 21)
}
