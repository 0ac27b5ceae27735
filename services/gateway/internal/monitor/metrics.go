package monitor

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/status"
)

type gauge[T any] struct {
	desc *prometheus.Desc
	read func(T) float64
}

type collector struct {
	monitor       *Monitor
	models        []gauge[status.Queues]
	lanes         []gauge[status.Lane]
	up, callbacks *prometheus.Desc
}

// Metrics serves the mesh's gauges, and this process's own figures, to Prometheus.
func (m *Monitor) Metrics() http.Handler {
	model := func(name, help string, read func(status.Queues) int64) gauge[status.Queues] {
		return gauge[status.Queues]{
			prometheus.NewDesc(name, help, []string{"model"}, nil),
			func(q status.Queues) float64 { return float64(read(q)) },
		}
	}
	lane := func(name, help string, read func(status.Lane) float64) gauge[status.Lane] {
		return gauge[status.Lane]{prometheus.NewDesc(name, help, []string{"model", "lane"}, nil), read}
	}
	c := &collector{
		monitor: m,
		models: []gauge[status.Queues]{
			model("jetinfer_gateway_pending", "Requests accepted and not yet queued.",
				func(q status.Queues) int64 { return q.Pending }),
			model("jetinfer_batch_waiting", "Requests in a batch that is forming.",
				func(q status.Queues) int64 { return q.BatchWaiting }),
			model("jetinfer_worker_running", "Requests running in a replica.",
				func(q status.Queues) int64 { return q.Running }),
			model("jetinfer_ensemble_callbacks_waiting", "Finished steps waiting for the callback pool.",
				func(q status.Queues) int64 { return q.CallbacksWaiting }),
			model("jetinfer_requests_in_flight", "Live requests accepted and not yet answered.",
				func(q status.Queues) int64 { return q.InFlight }),
			model("jetinfer_replicas", "Replicas that take the model's work.",
				func(q status.Queues) int64 { return int64(q.Replicas) }),
		},
		lanes: []gauge[status.Lane]{
			lane("jetinfer_queue_waiting", "Requests in the queue that no replica holds.",
				func(l status.Lane) float64 { return float64(l.Waiting) }),
			lane("jetinfer_queue_bytes", "Bytes in the queue, running requests included.",
				func(l status.Lane) float64 { return float64(l.Bytes) }),
			lane("jetinfer_queue_oldest_age_seconds", "Age of the oldest unfinished request, while any waits.",
				func(l status.Lane) float64 { return l.OldestAgeSeconds }),
		},
		callbacks: prometheus.NewDesc("jetinfer_ensemble_callbacks_total",
			"Step callbacks, by whether they ran in the pool, inline for want of it, or inline to keep their order.", []string{"model", "replica", "way"}, nil),
		up: prometheus.NewDesc("jetinfer_queue_state_up", "1 if JetStream's state could be read; the queue gauges are absent otherwise.", nil, nil),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, g := range c.models {
		descs <- g.desc
	}
	for _, g := range c.lanes {
		descs <- g.desc
	}
	descs <- c.up
	descs <- c.callbacks
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	queues, current := c.monitor.Queues()
	up := 0.0
	if current {
		up = 1
	}
	metrics <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, up)
	c.collectCallbacks(metrics)
	for _, q := range queues {
		for _, g := range c.models {
			metrics <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.read(q), q.Model)
		}
		for name, lane := range q.Lanes {
			for _, g := range c.lanes {
				metrics <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.read(lane), q.Model, string(name))
			}
		}
	}
}

// collectCallbacks gives each replica series of its own, since a sum would fall when one leaves.
func (c *collector) collectCallbacks(metrics chan<- prometheus.Metric) {
	for _, report := range c.monitor.Reports() {
		for model, counts := range report.Models {
			if report.Service != spec.ServiceEnsemble || len(counts.Revisions) == 0 {
				continue
			}
			for way, count := range map[string]int64{"pool": counts.CallbacksPooled, "inline": counts.CallbacksInline, "ordered": counts.CallbacksOrdered} {
				metrics <- prometheus.MustNewConstMetric(c.callbacks, prometheus.CounterValue, float64(count), model, report.ID, way)
			}
		}
	}
}
