package metrics

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// ownNames matches those of the gateway's own metrics. A clash would fail every scrape.
var ownNames = regexp.MustCompile(`^(jetinfer_|go_|process_|nv_(inference|gpu|cache|energy)_)`)

// customMetrics has the series that models' code keeps, for each replica. It leaves out those that do not agree with an earlier one.
func customMetrics(reports func() []status.Report) func(chan<- prometheus.Metric) {
	return func(out chan<- prometheus.Metric) {
		families := map[string]status.Series{}
		for _, report := range reports() {
			for _, series := range report.Custom {
				first, known := families[series.Name]
				if known && first.Kind != series.Kind || !known && (ownNames.MatchString(series.Name) || clashes(series, families)) {
					continue
				}
				if !known {
					first, families[series.Name] = series, series
				}
				if metric, err := customMetric(series, first.Help, report.ID); err == nil {
					out <- metric
				}
			}
		}
	}
}

// clashes reports whether a new family would be written under one of the names of a histogram, or the reverse.
func clashes(series status.Series, families map[string]status.Series) bool {
	return slices.ContainsFunc([]string{"_count", "_sum", "_bucket"}, func(suffix string) bool {
		_, taken := families[series.Name+suffix]
		base, has := strings.CutSuffix(series.Name, suffix)
		return taken && series.Kind == "histogram" || has && families[base].Kind == "histogram"
	})
}

func customMetric(series status.Series, help, replica string) (prometheus.Metric, error) {
	labels := prometheus.Labels{}
	for name, value := range series.Labels {
		if strings.ReplaceAll(name, "exported_", "") == "replica" || strings.ReplaceAll(name, "exported_", "") == "le" {
			name = "exported_" + name // As Prometheus does with a label that it sets itself.
		}
		labels[name] = value
	}
	labels["replica"] = replica
	desc := prometheus.NewDesc(series.Name, help, nil, labels)
	switch {
	case series.Kind == "counter":
		return prometheus.NewConstMetric(desc, prometheus.CounterValue, series.Value)
	case series.Kind == "gauge":
		return prometheus.NewConstMetric(desc, prometheus.GaugeValue, series.Value)
	case series.Kind != "histogram" || len(series.Counts) != len(series.Bounds)+1:
		return nil, errors.New("no replica reports such a series")
	}
	buckets, total := map[float64]uint64{}, uint64(0)
	for i, bound := range series.Bounds {
		total += series.Counts[i]
		buckets[bound] = total
	}
	return prometheus.NewConstHistogram(desc, total+series.Counts[len(series.Bounds)], series.Value, buckets)
}
