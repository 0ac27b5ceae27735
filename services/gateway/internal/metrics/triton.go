package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Triton has the mesh's figures under the names, labels and units of Triton's metrics.
func Triton(mesh *monitor.Monitor, catalog *registry.Catalog) prometheus.Collector {
	return collector(func(out chan<- prometheus.Metric) {
		totals, waiting := mesh.Totals(), map[string]int64{}
		queues, current := mesh.Queues()
		for _, q := range queues {
			waiting[q.Model] = q.Pending + q.Lanes[infer.Live].Waiting + q.BatchWaiting
		}
		for _, model := range catalog.Models() {
			defaults := model.Defaults()
			for _, v := range model.Versions {
				collectTritonCounters(out, v, totals[status.Key{Model: v.Model, Version: v.Number}])
				// A model's versions share their queue. It is counted for one of them, so that sums are right.
				var pending int64
				if v == defaults[len(defaults)-1] {
					pending = waiting[v.Model]
				}
				if current {
					out <- prometheus.MustNewConstMetric(tritonDesc(v, "pending_request_count", "Live requests that wait for their run."), prometheus.GaugeValue, float64(pending))
				}
			}
		}
		for _, gpu := range mesh.GPUs() {
			collectTritonGPU(out, gpu)
		}
	})
}

func tritonDesc(v *spec.Version, name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("nv_inference_"+name, help, labels, prometheus.Labels{"model": v.Model, "version": strconv.Itoa(v.Number)})
}

func collectTritonCounters(out chan<- prometheus.Metric, v *spec.Version, tally status.Tally) {
	s := monitor.StatisticsOf(v, tally)
	count := func(name, help string, value int64) {
		out <- prometheus.MustNewConstMetric(tritonDesc(v, name, help), prometheus.CounterValue, float64(value))
	}
	duration := func(name, help string, total time.Duration) { count(name+"_duration_us", help, total.Microseconds()) }
	count("request_success", "Live requests that were answered.", s.Succeeded.Count)
	count("count", "Rows that the model has computed.", s.Rows)
	count("exec_count", "Runs of the model.", s.Runs)
	duration("request", "Time from accepting to answering, of the live requests that were answered.", s.Succeeded.Total)
	duration("queue", "Time that requests and tasks have waited for an instance.", s.Queue.Total)
	duration("compute_infer", "Time that requests and tasks have spent in an instance.", s.Compute.Total)
	duration("compute_input", "Always 0: this time is part of compute_infer.", 0)
	duration("compute_output", "Always 0: this time is part of compute_infer.", 0)

	if v.Cache != nil {
		for name, n := range map[string]int64{"hits": tally.CacheHits, "misses": tally.CacheMisses} {
			labels := prometheus.Labels{"model": v.Model, "version": strconv.Itoa(v.Number)}
			desc := prometheus.NewDesc("nv_cache_num_"+name+"_per_model", "Live requests that were cache "+name+".", nil, labels)
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n))
		}
	}

	failures := map[string]int64{"REJECTED": 0, "CANCELED": 0, "BACKEND": 0, "OTHER": 0}
	for code, n := range tally.Live {
		if code != status.OK {
			failures[failureReason(code)] += n
		}
	}
	desc := tritonDesc(v, "request_failure", "Live requests that failed.", "reason")
	for reason, n := range failures {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), reason)
	}
}

func failureReason(code infer.Code) string {
	switch code {
	case infer.QueueFull, infer.DeadlineExceeded:
		return "REJECTED"
	case infer.Cancelled:
		return "CANCELED"
	case infer.ModelFailed, infer.ModelCrashed, infer.ModelHung:
		return "BACKEND"
	default:
		return "OTHER"
	}
}

// collectTritonGPU leaves out a reading that the device does not give.
func collectTritonGPU(out chan<- prometheus.Metric, gpu status.GPU) {
	send := func(name, help string, value float64) {
		desc := prometheus.NewDesc("nv_gpu_"+name, help, nil, prometheus.Labels{"gpu_uuid": gpu.UUID})
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
	}
	send("memory_total_bytes", "A GPU's memory.", float64(gpu.MemoryTotal))
	if gpu.MemoryUsed != nil {
		send("memory_used_bytes", "GPU memory in use, by any process.", float64(*gpu.MemoryUsed))
	}
	if gpu.Utilization != nil {
		send("utilization", "Share of time in which a kernel ran on the GPU, from 0 to 1.", *gpu.Utilization)
	}
	if gpu.Power != nil {
		send("power_usage", "Power that the GPU draws, in watts.", *gpu.Power)
	}
}
