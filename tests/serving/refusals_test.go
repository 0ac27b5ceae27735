package serving

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestEveryAPICountsItsRefusals(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{
		"letters/model.py":   mesh.Read(t, "tests/testdata/clients/letters.py"),
		"letters/model.yaml": "inputs: [{name: text, datatype: BYTES, shape: [-1]}]\noutputs: [{name: vector, datatype: FP32, shape: [-1, 3]}]",
	}))
	m.Gateway()
	conn := m.Connect()
	fixture.AwaitNATSAPI(t, conn, "absent") // Its probe is refused, and must not be counted for the model.

	// A refused task is no live request. It goes first, so that it would be among the counts below.
	require.Equal(t, 400, m.Post("/api/models/letters/tasks", `{"txet": "a"}`).Status)
	refusals := []mesh.Answer{
		m.Predict("letters", `{"txet": "a"}`),
		m.Predict("letters?timeout=soon", `{"text": "a"}`),
		m.Post("/v2/models/letters/infer", `{"inputs": 1}`),
		m.Post("/v1/embeddings", `{"model": "letters", "input": "a", "dimensions": 2}`),
		m.Post("/v1/embeddings", `{"input": [[1, 2]], "model": "letters"}`),
		m.Post("/v1/embeddings", `{"model": "letters"}`),
		fixture.AskNATS(conn, "letters", `{"txet": "a"}`),
		fixture.AskNATS(conn, "letters", `{"text": "a"}`, "Jetinfer-Window", "0"),
	}
	for i, refusal := range refusals {
		require.Equal(t, 400, refusal.Status, "%d: %s", i, refusal.Body)
	}
	_, err := m.API("gRPC").Call(t.Context(), "letters", []byte{0, 0, 0, 0})
	require.ErrorContains(t, err, "InvalidArgument")

	want := float64(len(refusals) + 1)
	awaitGauges(t, m, "letters", map[string]float64{"request_duration_seconds_count": want})
	require.InDelta(t, want, readMetric(t, m, `jetinfer_requests_total{code="invalid_input",lane="live",model="letters",version="1"}`), 0)
}
