// Package metrics turns a gateway's picture of the mesh into Prometheus metrics.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// maxScrapes bounds those in progress, each of which holds all metrics until its client has read them.
const maxScrapes = 32

// Handler serves the whole mesh's metrics from memory, this process's own figures, and those of more.
func Handler(mesh *monitor.Monitor, catalog *registry.Catalog, more ...prometheus.Collector) http.Handler {
	all := prometheus.NewRegistry()
	all.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(queueMetrics(mesh)), collector(tallyMetrics(mesh, catalog)), collector(callbackMetrics(mesh)), collector(gpuMetrics(mesh)))
	all.MustRegister(collector(versionMetrics(mesh, catalog)), collector(trafficMetrics(mesh)), collector(tokenMetrics(mesh, catalog)), collector(customMetrics(mesh.Reports)))
	all.MustRegister(more...)
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// collector describes nothing in advance, since what it has depends on the mesh.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("jetinfer_"+name, help, labels, nil)
}

// gauge is one figure of a T.
type gauge[T any] struct {
	desc *prometheus.Desc
	read func(T) float64
}

func collectGauges[T any](out chan<- prometheus.Metric, gauges []gauge[T], of T, labels ...string) {
	for _, g := range gauges {
		out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.read(of), labels...)
	}
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
