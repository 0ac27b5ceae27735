package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

var secondsBounds = []float64{0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3000}

type histogram struct {
	desc  *prometheus.Desc
	scale status.Scale
	// bounds are the part of the scale that is exported.
	bounds []float64
	read   func(status.Tally) status.Histogram
}

func (h histogram) metric(tally status.Tally, labels ...string) prometheus.Metric {
	counts, buckets := h.read(tally), make(map[float64]uint64, len(h.bounds))
	for _, bound := range h.bounds {
		buckets[bound] = uint64(counts.AtMost(h.scale, bound))
	}
	return prometheus.MustNewConstHistogram(h.desc, uint64(counts.Count), counts.Sum, buckets, labels...)
}

func tallyMetrics(mesh *monitor.Monitor, catalog *registry.Catalog) func(chan<- prometheus.Metric) {
	histograms := []histogram{
		{describe("request_duration_seconds", "Time from accepting a live request to answering it.", "model"), status.Seconds, secondsBounds,
			func(t status.Tally) status.Histogram { return t.Request }},
		{describe("queue_wait_seconds", "Time from a request or task being queued and due to reaching an instance.", "model"), status.Seconds, secondsBounds,
			func(t status.Tally) status.Histogram { return t.QueueWait }},
		{describe("compute_duration_seconds", "Time of one run of the model.", "model"), status.Seconds, secondsBounds,
			func(t status.Tally) status.Histogram { return t.Compute }},
		{describe("batch_rows", "Rows in one run of the model.", "model"), status.Rows, status.Rows,
			func(t status.Tally) status.Histogram { return t.BatchRows }},
	}
	outcomes := describe("requests_total", "Live requests and attempts at tasks that have ended, by their code or ok.", "model", "version", "lane", "code")
	busy := describe("busy_seconds_total", "Time that the replicas' instances have worked, together.", "model")
	return func(out chan<- prometheus.Metric) {
		totals := mesh.Totals()
		byModel := monitor.ByModel(totals)
		for _, model := range catalog.Models() {
			for _, h := range histograms {
				out <- h.metric(byModel[model.Name], model.Name)
			}
			out <- prometheus.MustNewConstMetric(busy, prometheus.CounterValue, byModel[model.Name].BusyTime, model.Name)
			for _, v := range model.Versions {
				collectOutcomes(out, outcomes, v, totals[status.Key{Model: v.Model, Version: v.Number}])
			}
		}
	}
}

func collectOutcomes(out chan<- prometheus.Metric, desc *prometheus.Desc, v *spec.Version, tally status.Tally) {
	for _, lane := range queue.Lanes() {
		counts := tally.Outcomes(lane)
		labels := []string{v.Model, strconv.Itoa(v.Number), string(lane)}
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(counts[status.OK]), append(labels, string(status.OK))...)
		for code, count := range counts {
			if code != status.OK {
				out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), append(labels, string(code))...)
			}
		}
	}
}

func callbackMetrics(mesh *monitor.Monitor) func(chan<- prometheus.Metric) {
	desc := describe("ensemble_callbacks_total",
		"Step callbacks, by whether they ran in the pool, inline for want of it, or inline to keep their order.", "model", "replica", "way")
	return func(out chan<- prometheus.Metric) {
		for _, report := range mesh.Reports() {
			for model, counts := range report.Models {
				if report.Service != spec.ServiceEnsemble || len(counts.Revisions) == 0 {
					continue
				}
				for way, count := range map[string]int64{"pool": counts.CallbacksPooled, "inline": counts.CallbacksInline, "ordered": counts.CallbacksOrdered} {
					out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), model, report.ID, way)
				}
			}
		}
	}
}
