package tests

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// askNATS makes a plain request, and gives the reply the form of an HTTP answer. headers are pairs of name and value.
func askNATS(conn *nats.Conn, model, body string, headers ...string) mesh.Answer {
	request := nats.NewMsg("jetinfer.infer." + model)
	request.Data = []byte(body)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := conn.RequestMsg(request, mesh.Patience)
	if err != nil {
		return mesh.Answer{Body: err.Error()}
	}
	answer := mesh.Answer{Status: 200, Header: map[string][]string(reply.Header), Body: string(reply.Data)}
	if code := reply.Header.Get(micro.ErrorCodeHeader); code != "" {
		answer.Status, _ = strconv.Atoi(code)
	}
	return answer
}

// awaitDoor waits until some process takes a model's NATS callers.
func awaitDoor(t *testing.T, conn *nats.Conn, model string) {
	mesh.Until(t, "NATS callers are admitted", func() bool {
		_, err := conn.Request("jetinfer.infer."+model, []byte("{"), mesh.Patience)
		return !errors.Is(err, nats.ErrNoResponders)
	})
}

func TestNATSCallersWithoutGateway(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	addProbe(t, dir, "probe")
	addChain(t, dir, "twice", "probe", "probe")
	m := mesh.New(t, "--config", mesh.Folder(t, map[string]string{"nats.conf": "max_payload: 1MB"})+"/nats.conf")
	m.Push(dir)
	m.Start("ensemble")
	m.Replica("model", "probe")
	conn, js := m.Connect(), jetStreamOf(t, m)
	awaitDoor(t, conn, "probe")
	awaitDoor(t, conn, "twice")

	t.Run("each form is answered in kind", func(t *testing.T) {
		requireRow(t, askNATS(conn, "probe", rowOf(1)), 2)
		requireRow(t, askNATS(conn, "twice", rowOf(1), "jetinfer-parameters", `{"factor": 3}`, "Jetinfer-Version", "1"), 9)
		require.JSONEq(t, `{"model_name": "probe", "model_version": "1", "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 1], "data": [6]}]}`,
			askNATS(conn, "probe", `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [3]}]}`).Body)
	})

	// This comes before any other use of the bucket: a caller must find it there.
	t.Run("bodies above the message limit go through the bucket", func(t *testing.T) {
		const n = 1 << 20
		bucket, err := js.ObjectStore(t.Context(), "jetinfer-payloads")
		require.NoError(t, err)
		_, err = bucket.PutString(t.Context(), "question", wideRow(n))
		require.NoError(t, err)
		answer := askNATS(conn, "twice", "", "Jetinfer-Object", "question")
		require.Equal(t, 200, answer.Status, answer.Body)
		answer.Body, err = bucket.GetString(t.Context(), answer.Header.Get("Jetinfer-Object"))
		require.NoError(t, err)
		requireWideRow(t, answer, n, "4")
		awaitNoPayloads(t, js)
	})

	t.Run("errors set micro's headers", func(t *testing.T) {
		answer := askNATS(conn, "probe", rowOf(-2))
		mesh.RequireError(t, answer, 500, "model_failed", "the probe broke")
		require.Contains(t, answer.Header.Get(micro.ErrorHeader), "the probe broke")
		mesh.RequireError(t, askNATS(conn, "probe", `{"z": 1}`), 400, "invalid_input", `"z"`)
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Version", "2"), 404, "not_found", "no version 2")
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Parameters", "[]"), 400, "invalid_input", "JSON object")
		mesh.RequireError(t, askNATS(conn, "probe", "", "Jetinfer-Object", "missing"), 400, "invalid_input", `no object "missing"`)
	})

	t.Run("a header that would be ignored is refused", func(t *testing.T) {
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "jetinfer-verison", "2"), 400, "invalid_input", "did you mean Jetinfer-Version?")
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Language", "de"), 400, "invalid_input", "choose from Jetinfer-Version")
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Version", "1", "jetinfer-version", "2"), 400, "invalid_input", "two values")
		mesh.RequireError(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Timings", "on"), 400, "invalid_input", "true or false")
		require.Contains(t, askNATS(conn, "probe", rowOf(1), "Jetinfer-Timings", "True", "X-Own", "1").Body, `"timings"`)
	})

	t.Run("an overlong object name harms nothing", func(t *testing.T) {
		mesh.RequireError(t, askNATS(conn, "probe", "", "Jetinfer-Object", strings.Repeat("a", 5000)), 400, "invalid_input", "5000 bytes")
		mesh.RequireError(t, askNATS(conn, "probe", "", "Jetinfer-Object", "missing"), 400, "invalid_input", `no object "missing"`)
	})
}

func TestNATSCallersWithoutReplica(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := addProbe(t, dir, "with.dots")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	conn := m.Connect()
	awaitDoor(t, conn, p.name)
	mesh.RequireError(t, askNATS(conn, "other", rowOf(1)), 404, "not_found", `no model "other"`)
	mesh.RequireError(t, askNATS(conn, p.name, rowOf(1), "Jetinfer-Timeout", "100ms"), 504, "deadline_exceeded", "did not answer")

	js := jetStreamOf(t, m)
	awaitLive(t, js, p.name, 0)
	answer := make(chan mesh.Answer, 1)
	go func() { answer <- askNATS(conn, p.name, rowOf(2)) }()
	awaitLive(t, js, p.name, 1)
	m.Replica("model", p.name)
	requireRow(t, <-answer, 4)

	// The gateway and the replica both hold the subject now, and only one of them may admit a request.
	for range 20 {
		requireRow(t, askNATS(conn, p.name, rowOf(3)), 6)
	}
	awaitLive(t, js, p.name, 0)
	require.Len(t, p.runs(t), 21)
}
