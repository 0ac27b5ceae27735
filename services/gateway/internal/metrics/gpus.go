package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
)

// gpuMetrics leaves out a reading that a device does not give, since zero would be believed.
func gpuMetrics(mesh *monitor.Monitor) func(chan<- prometheus.Metric) {
	device := func(name, help string) *prometheus.Desc { return describe("gpu_"+name, help, "gpu", "name", "host") }
	total, used := device("memory_total_bytes", "A GPU's memory."), device("memory_used_bytes", "GPU memory in use, by any process.")
	utilization := device("utilization_ratio", "Share of time in which a kernel ran on the GPU.")
	power, temperature := device("power_watts", "Power that the GPU draws."), device("temperature_celsius", "The GPU's temperature.")
	reserved := describe("gpu_memory_reserved_bytes", "GPU memory that a model's replicas have reserved.", "gpu", "name", "host", "model")
	return func(out chan<- prometheus.Metric) {
		for _, gpu := range mesh.GPUs() {
			send := func(desc *prometheus.Desc, value float64, more ...string) {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{gpu.UUID, gpu.Name, gpu.Host}, more...)...)
			}
			send(total, float64(gpu.MemoryTotal))
			if gpu.MemoryUsed != nil {
				send(used, float64(*gpu.MemoryUsed))
			}
			for desc, reading := range map[*prometheus.Desc]*float64{utilization: gpu.Utilization, power: gpu.Power, temperature: gpu.Temperature} {
				if reading != nil {
					send(desc, *reading)
				}
			}
			models := map[string]int64{}
			for _, holder := range gpu.Holders {
				models[holder.Model] += holder.Reserved
			}
			for model, bytes := range models {
				send(reserved, float64(bytes), model)
			}
		}
	}
}
