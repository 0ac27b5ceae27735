package metrics

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestCustomMetricsNeverFailAScrape(t *testing.T) {
	reports := []status.Report{
		{ID: "a", Custom: []status.Series{
			{Name: "wait", Help: "first", Kind: "histogram", Value: 7, Bounds: []float64{1}, Counts: []uint64{2, 1}},
			{Name: "wait_count", Kind: "counter"},
			{Name: "go_goroutines", Kind: "counter"},
			{Name: "size", Help: "first", Kind: "gauge", Value: 1, Labels: map[string]string{"replica": "mine"}},
		}},
		{ID: "b", Custom: []status.Series{{Name: "wait", Kind: "gauge"}, {Name: "size", Help: "second", Kind: "gauge", Value: 2}}},
	}
	all := prometheus.NewRegistry()
	all.MustRegister(collector(customMetrics(func() []status.Report { return reports })))
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, `# HELP size first
# TYPE size gauge
size{replica="b"} 2
size{exported_replica="mine",replica="a"} 1
# HELP wait first
# TYPE wait histogram
wait_bucket{replica="a",le="1"} 2
wait_bucket{replica="a",le="+Inf"} 3
wait_sum{replica="a"} 7
wait_count{replica="a"} 3
`, scrape.Body.String())
}
