package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// versionMetrics has histograms of their own names. A version label on those of the models would break queries such as `max by (model, le)`.
func versionMetrics(mesh *monitor.Monitor, catalog *registry.Catalog) func(chan<- prometheus.Metric) {
	histograms := []histogram{
		{describe("version_request_duration_seconds", "Time from accepting a live request to answering it.", "model", "version"), status.Seconds, secondsBounds,
			func(t status.Tally) status.Histogram { return t.Request }},
		{describe("version_compute_duration_seconds", "Time of one run of the version.", "model", "version"), status.Seconds, secondsBounds,
			func(t status.Tally) status.Histogram { return t.Compute }},
	}
	cached := describe("cache_requests_total", "Live requests for a version with a cache, by whether that spared the model a run.", "model", "version", "result")
	return func(out chan<- prometheus.Metric) {
		totals := mesh.Totals()
		for _, model := range catalog.Models() {
			for _, v := range model.Versions {
				tally, number := totals[status.Key{Model: v.Model, Version: v.Number}], strconv.Itoa(v.Number)
				for _, h := range histograms {
					out <- h.metric(tally, v.Model, number)
				}
				if v.Cache != nil {
					out <- prometheus.MustNewConstMetric(cached, prometheus.CounterValue, float64(tally.CacheHits), v.Model, number, string(infer.Hit))
					out <- prometheus.MustNewConstMetric(cached, prometheus.CounterValue, float64(tally.CacheMisses), v.Model, number, string(infer.Miss))
				}
			}
		}
	}
}

func trafficMetrics(mesh *monitor.Monitor) func(chan<- prometheus.Metric) {
	kept := describe("cache_bytes", "Memory that the model's kept answers take, in all processes together.", "model")
	copies := describe("shadow_calls_total", "Calls that were chosen for a shadow version since its revision or the real one's changed, by how they ended.",
		"model", "version", "result")
	return func(out chan<- prometheus.Metric) {
		queues, _ := mesh.Queues()
		for _, q := range queues {
			if q.HasCache() {
				out <- prometheus.MustNewConstMetric(kept, prometheus.GaugeValue, float64(q.CacheBytes), q.Model)
			}
			s := q.Shadow
			if s == nil {
				continue
			}
			for result, count := range map[string]int64{"agreed": s.Agreed, "differed": s.Compared - s.Agreed, "failed": s.Failed, "dropped": s.Dropped} {
				out <- prometheus.MustNewConstMetric(copies, prometheus.CounterValue, float64(count), q.Model, strconv.Itoa(s.Version), result)
			}
		}
	}
}
