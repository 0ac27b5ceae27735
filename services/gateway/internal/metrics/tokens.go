package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// tokenMetrics exist only for the models that have had tokens.
func tokenMetrics(mesh *monitor.Monitor, catalog *registry.Catalog) func(chan<- prometheus.Metric) {
	seconds := []float64{0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}
	histograms := []histogram{
		{describe("time_to_first_token_seconds", "Time from a stream of a language model being queued to its first response.", "model"), status.Seconds, seconds,
			func(t status.Tally) status.Histogram { return t.Tokens.First }},
		{describe("time_per_output_token_seconds", "A stream's mean time from one token to the next.", "model"), status.Seconds, seconds,
			func(t status.Tally) status.Histogram { return t.Tokens.Gap }},
	}
	input := describe("input_tokens_total", "Tokens that the model has read, by the name of the caller's key.", "model", "key")
	output := describe("output_tokens_total", "Tokens that the model has written, by the name of the caller's key.", "model", "key")
	return func(out chan<- prometheus.Metric) {
		byModel := monitor.ByModel(mesh.Totals())
		for _, model := range catalog.Models() {
			tally := byModel[model.Name]
			for key, usage := range tally.Tokens.ByKey {
				out <- prometheus.MustNewConstMetric(input, prometheus.CounterValue, float64(usage.InputTokens), model.Name, key)
				out <- prometheus.MustNewConstMetric(output, prometheus.CounterValue, float64(usage.OutputTokens), model.Name, key)
			}
			for _, h := range histograms {
				if h.read(tally).Count > 0 {
					out <- h.metric(tally, model.Name)
				}
			}
		}
	}
}
