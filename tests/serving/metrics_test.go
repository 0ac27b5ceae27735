package serving

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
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
	fixture.AddProbe(t, dir, "idle")
	p := fixture.AddProbe(t, dir, "probe", "queue: {max_requests: 3}")
	fixture.AddChain(t, dir, "chain", "probe")
	fixture.AddProbe(t, dir, "patient", "batch: {max_rows: 3, max_wait: 50m}", "queue: {timeout: 1h}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	empty := map[string]float64{
		"gateway_pending": 0, "queue_waiting": 0, "queue_bytes": 0, "queue_oldest_age_seconds": 0,
		"batch_waiting": 0, "worker_running": 0, "ensemble_callbacks_waiting": 0, "requests_in_flight": 0,
	}

	fixture.ShareMesh(t, m, "exist before any traffic or replica", func(t *testing.T, m *mesh.Mesh) {
		require.Subset(t, readGauges(t, m, "idle"), empty)
		queues := m.Queues("idle")
		require.Equal(t, "idle", queues.Model)
		require.Zero(t, queues.Replicas)
		require.Contains(t, queues.Lanes, infer.Live)
	})

	fixture.ShareMesh(t, m, "follow requests from the gateway to the answer", func(t *testing.T, m *mesh.Mesh) {
		// The requests go through another gateway than the one that is asked about them.
		caller, js := m.For(t), fixture.JetStreamOf(t, m)
		caller.Gateway()
		var answers []<-chan mesh.Answer
		for range 3 {
			answers = append(answers, caller.Send("probe?param.hold=true", fixture.RowOf(1)))
		}
		gauges := awaitGauges(t, m, "probe", map[string]float64{"queue_waiting": 3, "requests_in_flight": 3, "gateway_pending": 0, "worker_running": 0})
		stream, err := js.Stream(t.Context(), wire.StreamName(infer.Live, "probe"))
		require.NoError(t, err)
		require.EqualValues(t, stream.CachedInfo().State.Bytes, gauges["queue_bytes"])
		require.Positive(t, gauges["queue_oldest_age_seconds"])

		m.Start("model", "probe")
		m.Start("ensemble")
		step := caller.Send("chain", fixture.RowOf(1))
		awaitGauges(t, m, "probe", map[string]float64{"gateway_pending": 1, "queue_waiting": 2, "worker_running": 1, "requests_in_flight": 4, "replicas": 1})
		awaitGauges(t, m, "chain", map[string]float64{"queue_waiting": 0, "worker_running": 1, "requests_in_flight": 1})
		queues := m.Queues("probe")
		require.Equal(t, []int64{1, 2, 1, 4}, []int64{queues.Pending, queues.Lanes[infer.Live].Waiting, queues.Running, queues.InFlight})

		p.Release(t)
		for _, answer := range append(answers, step) {
			fixture.RequireRow(t, <-answer, 2)
		}
		awaitGauges(t, m, "probe", empty)
		awaitGauges(t, m, "chain", empty)
	})

	fixture.ShareMesh(t, m, "count a batch that is forming", func(t *testing.T, m *mesh.Mesh) {
		m.Start("model", "patient")
		first, second := m.Send("patient", fixture.RowOf(1)), m.Send("patient", fixture.RowOf(2))
		awaitGauges(t, m, "patient", map[string]float64{"batch_waiting": 2, "queue_waiting": 0, "worker_running": 0})
		fixture.RequireRow(t, m.Predict("patient", fixture.RowOf(3)), 6)
		fixture.RequireRow(t, <-first, 2)
		fixture.RequireRow(t, <-second, 4)
		awaitGauges(t, m, "patient", empty)
	})
}

// readMetric returns the one series whose line starts with prefix, or -1.
func readMetric(t *testing.T, m *mesh.Mesh, prefix string) float64 {
	for line := range strings.Lines(m.Get("/metrics").Body) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			require.NoError(t, err)
			return value
		}
	}
	return -1
}

func TestCountersCoverTheMeshAndOutliveItsProcesses(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe", "batch: {max_rows: 4}")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	outcome := func(lane, code string) string {
		return fmt.Sprintf(`jetinfer_requests_total{code=%q,lane=%q,model="probe",version="1"}`, code, lane)
	}
	require.Zero(t, readMetric(t, m, outcome("live", "ok")))
	require.Subset(t, readGauges(t, m, "probe"), map[string]float64{
		"request_duration_seconds_count": 0, "queue_wait_seconds_count": 0, "compute_duration_seconds_count": 0, "batch_rows_count": 0,
		"desired_replicas": 0, "busy_ratio": 0,
	})

	caller := m.For(t)
	gateway, replica := caller.Gateway(), m.Replica("model", "probe")
	require.Equal(t, 200, caller.Predict("probe", `{"x": [[1], [2], [3], [4], [5], [6]]}`).Status)
	require.Equal(t, 400, caller.Predict("probe", fixture.RowOf(-1)).Status)
	require.Equal(t, 400, caller.Predict("probe", `{"x": "text"}`).Status)
	fixture.TaskEnds(t, caller, mesh.Decode[task.Status](t, fixture.TaskPost(caller, "probe", fixture.RowOf(1))).ID, task.Succeeded, 1)
	gateway.Stop()
	replica.Stop()

	gauges := awaitGauges(t, m, "probe", map[string]float64{
		"replicas": 0, "request_duration_seconds_count": 3, "queue_wait_seconds_count": 3,
		"compute_duration_seconds_count": 4, "batch_rows_count": 4, "batch_rows_sum": 8,
	})
	require.Positive(t, gauges["busy_seconds_total"])
	for series, want := range map[string]float64{
		outcome("live", "ok"): 1, outcome("live", "invalid_input"): 2, outcome("tasks", "ok"): 1,
		`jetinfer_batch_rows_bucket{model="probe",le="2"}`: 3,
	} {
		require.InDelta(t, want, readMetric(t, m, series), 0, series)
	}
	mesh.Until(t, "the history shows the rate", func() bool {
		history := mesh.Decode[struct{ Models map[string]monitor.History }](t, m.Get("/api/history?model=probe")).Models["probe"]
		return slices.ContainsFunc(history.Rate, func(rate float64) bool { return rate > 0 })
	})
}

func TestScrapesDoNotReachTheBroker(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Gateway()
	conn := m.Connect()
	listings, err := conn.SubscribeSync("$JS.API.STREAM.LIST")
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	began := time.Now()
	for range 50 {
		require.Equal(t, 200, m.Get("/metrics").Status)
	}
	require.NoError(t, conn.Flush())
	count, _, err := listings.Pending()
	require.NoError(t, err)
	require.LessOrEqual(t, count, int(time.Since(began)/monitor.Interval)+1)
}
