package metrics

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestTritonGPUsHaveOneLabelAndOnlyTheirReadings(t *testing.T) {
	all := prometheus.NewRegistry()
	all.MustRegister(collector(func(out chan<- prometheus.Metric) {
		collectTritonGPU(out, status.GPU{UUID: "GPU-1", Name: "A", MemoryTotal: 8 << 30, Utilization: new(0.25)})
	}))
	families, err := all.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		metric := family.Metric[0]
		require.Len(t, metric.Label, 1)
		got[family.GetName()+" "+metric.Label[0].GetName()+"="+metric.Label[0].GetValue()] = metric.Gauge.GetValue()
	}
	require.Equal(t, map[string]float64{"nv_gpu_memory_total_bytes gpu_uuid=GPU-1": 8 << 30, "nv_gpu_utilization gpu_uuid=GPU-1": 0.25}, got)
}
