package tests

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// readGauges returns a model's gauges, for the live lane where there are lanes, by their names without "jetinfer_".
func readGauges(t *testing.T, m *mesh.Mesh, model string) map[string]float64 {
	gauges := map[string]float64{}
	for line := range strings.Lines(m.Get("/metrics").Body) {
		name, text, ok := strings.Cut(strings.Replace(line, `lane="live",`, "", 1), fmt.Sprintf("{model=%q} ", model))
		if ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			require.NoError(t, err)
			gauges[strings.TrimPrefix(name, "jetinfer_")] = value
		}
	}
	return gauges
}

func awaitGauges(t *testing.T, m *mesh.Mesh, model string, want map[string]float64) (gauges map[string]float64) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("the gauges of %s are %v", model, want), func() bool {
		gauges = readGauges(t, m, model)
		for name, value := range want {
			if got, ok := gauges[name]; !ok || got != value {
				return false
			}
		}
		return true
	})
	return gauges
}

func TestGauges(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	addProbe(t, dir, "idle")
	p := addProbe(t, dir, "probe", "queue: {max_requests: 3}")
	addChain(t, dir, "chain", "probe")
	addProbe(t, dir, "patient", "batch: {max_rows: 3, max_wait: 50m}", "queue: {timeout: 1h}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	empty := map[string]float64{
		"gateway_pending": 0, "queue_waiting": 0, "queue_bytes": 0, "queue_oldest_age_seconds": 0,
		"batch_waiting": 0, "worker_running": 0, "ensemble_callbacks_waiting": 0, "requests_in_flight": 0,
	}

	shareMesh(t, m, "exist before any traffic or replica", func(t *testing.T, m *mesh.Mesh) {
		require.Subset(t, readGauges(t, m, "idle"), empty)
		queues := m.Queues("idle")
		require.Equal(t, "idle", queues.Model)
		require.Zero(t, queues.Replicas)
		require.Contains(t, queues.Lanes, infer.Live)
	})

	shareMesh(t, m, "follow requests from the door to the answer", func(t *testing.T, m *mesh.Mesh) {
		// The requests go through another gateway than the one that is asked about them.
		door, js := m.For(t), jetStreamOf(t, m)
		door.Gateway()
		var answers []<-chan mesh.Answer
		for range 3 {
			answers = append(answers, door.Send("probe?param.hold=true", rowOf(1)))
		}
		gauges := awaitGauges(t, m, "probe", map[string]float64{"queue_waiting": 3, "requests_in_flight": 3, "gateway_pending": 0, "worker_running": 0})
		stream, err := js.Stream(t.Context(), wire.StreamName(infer.Live, "probe"))
		require.NoError(t, err)
		require.EqualValues(t, stream.CachedInfo().State.Bytes, gauges["queue_bytes"])
		require.Positive(t, gauges["queue_oldest_age_seconds"])

		m.Start("model", "probe")
		m.Start("ensemble")
		step := door.Send("chain", rowOf(1))
		awaitGauges(t, m, "probe", map[string]float64{"gateway_pending": 1, "queue_waiting": 2, "worker_running": 1, "requests_in_flight": 4, "replicas": 1})
		awaitGauges(t, m, "chain", map[string]float64{"queue_waiting": 0, "worker_running": 1, "requests_in_flight": 1})
		queues := m.Queues("probe")
		require.Equal(t, []int64{1, 2, 1, 4}, []int64{queues.Pending, queues.Lanes[infer.Live].Waiting, queues.Running, queues.InFlight})

		p.release(t)
		for _, answer := range append(answers, step) {
			requireRow(t, <-answer, 2)
		}
		awaitGauges(t, m, "probe", empty)
		awaitGauges(t, m, "chain", empty)
	})

	shareMesh(t, m, "count a batch that is forming", func(t *testing.T, m *mesh.Mesh) {
		m.Start("model", "patient")
		first, second := m.Send("patient", rowOf(1)), m.Send("patient", rowOf(2))
		awaitGauges(t, m, "patient", map[string]float64{"batch_waiting": 2, "queue_waiting": 0, "worker_running": 0})
		requireRow(t, m.Predict("patient", rowOf(3)), 6)
		requireRow(t, <-first, 2)
		requireRow(t, <-second, 4)
		awaitGauges(t, m, "patient", empty)
	})
}
