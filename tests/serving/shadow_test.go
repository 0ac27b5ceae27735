package serving

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	servedSource = `class Model:
    def predict(self, text: str) -> dict:
        return {"label": "cat", "score": 0.5}
`
	// candidateSource differs, fails or waits for a file, as the text says.
	candidateSource = `import os, time

class Model:
    def predict(self, text: str) -> dict:
        if text.endswith("fails"): raise RuntimeError(text)
        while text.startswith("/") and not os.path.exists(text): time.sleep(0.01)
        return {"label": "cat", "score": 0.75 if text == "differs" else 0.500001}
`
)

func TestShadow(t *testing.T) {
	t.Parallel()
	double := mesh.Read(t, "tests/testdata/models/double/model.onnx")
	dir := mesh.Folder(t, map[string]string{
		"pets/1/model.py": servedSource, "pets/2/model.py": candidateSource, "pets/model.yaml": "shadow: {version: 2, share: 1}",
		"chain/model.yaml": chainTo("pets", ""), "asker/model.py": strings.Replace(askingSource, "leaf", "pets", 1),
		"double/1/model.onnx": double, "double/2/model.onnx": double, "double/model.yaml": "shadow: {version: 2, share: 1}",
	})
	m := mesh.Up(t, dir)
	first := *m
	m.Gateway()
	body := func(text string) string { return fmt.Sprintf(`{"text": %q}`, text) }
	served := func(answer mesh.Answer) {
		t.Helper()
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		require.Contains(t, answer.Body, `"version":1`)
		require.NotContains(t, answer.Body, "0.75")
	}
	report := func(m *mesh.Mesh) status.ShadowReport {
		return mesh.Decode[status.ShadowReport](t, m.Get("/api/models/pets/shadow"))
	}
	await := func(ended int64) (r status.ShadowReport) {
		mesh.Until(t, "the copies have ended", func() bool {
			r = report(m)
			return r.Compared+r.Failed+r.Dropped == ended
		})
		return r
	}
	mesh.Until(t, "the new gateway sees the replica", func() bool { return m.Get("/v2/models/pets/versions/2/ready").Status == http.StatusOK })

	served(first.Predict("pets", body("same")))
	served(m.Predict("pets", body("differs")))
	served(m.Predict("chain", `{"text": ["same"]}`))
	served(m.Predict("pets", body(fixture.Canary+" fails")))
	require.Contains(t, m.Predict("pets?version=2", body("differs")).Body, "0.75")
	r := await(4)
	require.Equal(t, [3]int64{3, 2, 1}, [3]int64{r.Compared, r.Agreed, r.Failed})
	require.Equal(t, map[string]status.OutputTally{"output": {Compared: 3, Agreed: 2, MaxDifference: 0.25}}, r.Outputs)
	require.Equal(t, map[infer.Code]int64{infer.ModelFailed: 1}, r.Errors)
	require.Positive(t, r.RealLatency.P50MS*r.ShadowLatency.P50MS)
	require.Equal(t, r, report(&first))
	mesh.RequireError(t, m.Get("/api/models/chain/shadow"), http.StatusNotFound, "not_found", "has no shadow")

	metrics := m.Get("/metrics").Body
	require.Contains(t, metrics, `jetinfer_shadow_calls_total{model="pets",result="differed",version="2"} 1`)
	require.Contains(t, metrics, `jetinfer_version_request_duration_seconds_count{model="pets",version="1"} 4`)
	require.Contains(t, metrics, `jetinfer_version_request_duration_seconds_count{model="pets",version="2"} 1`)
	require.Contains(t, metrics, `jetinfer_request_duration_seconds_count{model="pets"} 5`)
	require.NotContains(t, metrics, `code="model_failed"`, "a shadow's failure would raise the model's alert")
	output, _ := m.Run("status")
	require.Contains(t, output, "Shadow of pets, version 2: 3 compared, 2 agreed, 1 failed (1 model_failed), 0 dropped")

	// While the shadow hangs, the one instance of version 1 answers on, and most copies are dropped.
	gate := filepath.Join(t.TempDir(), "gate")
	for range 40 {
		served(m.Predict("pets", body(gate)))
	}
	mesh.Until(t, "copies are dropped", func() bool { return report(m).Dropped >= 24 })
	require.LessOrEqual(t, m.Queues("pets").DesiredReplicas, 1)
	mesh.Until(t, "in_flight, which KEDA reads, leaves out the copies that wait", func() bool {
		q := m.Queues("pets")
		return q.Copies > 0 && q.InFlight == 0
	})
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	await(44)

	push := func(files map[string]string) {
		mesh.Write(t, dir, files)
		m.Push(filepath.Join(dir, "pets"))
	}
	push(map[string]string{"pets/2/model.py": candidateSource + "# mended\n"})
	served(m.Predict("pets", body("same")))
	require.EqualValues(t, 1, await(1).Agreed)
	require.Contains(t, m.Predict("asker", body("same")).Body, "cat")
	require.EqualValues(t, 2, await(2).Agreed, "a call from code is copied")
	for _, name := range mesh.APINames() {
		_, err := m.API(name).Call(t.Context(), "double", make([]byte, 16))
		require.NoError(t, err, name)
	}
	mesh.Until(t, "the call of each API is copied", func() bool { return m.Queues("double").Shadow.Agreed == 3 })

	push(map[string]string{"pets/model.yaml": "traffic: {1: 1, 2: 1}"})
	mesh.Until(t, "the canary answers", func() bool { return strings.Contains(m.Predict("pets", body("differs")).Body, "0.75") })
	mesh.Until(t, "it has figures of its own", func() bool { return m.Queues("pets").Versions[1].LatencyP50MS > 0 })
	require.Nil(t, m.Queues("pets").Shadow)
}
