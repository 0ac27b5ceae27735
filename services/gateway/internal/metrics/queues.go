package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func queueMetrics(mesh *monitor.Monitor) func(chan<- prometheus.Metric) {
	models := []gauge[status.Queues]{
		{describe("gateway_pending", "Requests accepted and not yet queued.", "model"),
			func(q status.Queues) float64 { return float64(q.Pending) }},
		{describe("batch_waiting", "Requests in a replica that wait for their run.", "model"),
			func(q status.Queues) float64 { return float64(q.BatchWaiting) }},
		{describe("worker_running", "Requests running in a replica.", "model"),
			func(q status.Queues) float64 { return float64(q.Running) }},
		{describe("ensemble_callbacks_waiting", "Finished steps waiting for the callback pool.", "model"),
			func(q status.Queues) float64 { return float64(q.CallbacksWaiting) }},
		{describe("requests_in_flight", "Live requests accepted and not yet answered.", "model"),
			func(q status.Queues) float64 { return float64(q.InFlight) }},
		{describe("replicas", "Replicas that take the model's work.", "model"),
			func(q status.Queues) float64 { return float64(q.Replicas) }},
		{describe("desired_replicas", "Replicas that the arrival rate, service time and backlog call for.", "model"),
			func(q status.Queues) float64 { return float64(q.DesiredReplicas) }},
		{describe("busy_ratio", "Share of the last 10 seconds in which the replicas' instances worked.", "model"),
			func(q status.Queues) float64 { return q.Busy }},
	}
	lanes := []gauge[status.Lane]{
		{describe("queue_waiting", "Requests in the queue that no replica holds.", "model", "lane"),
			func(l status.Lane) float64 { return float64(l.Waiting) }},
		{describe("queue_bytes", "Bytes in the queue, running requests included.", "model", "lane"),
			func(l status.Lane) float64 { return float64(l.Bytes) }},
		{describe("queue_oldest_age_seconds", "Age of the oldest unfinished request, while any waits.", "model", "lane"),
			func(l status.Lane) float64 { return l.OldestAgeSeconds }},
	}
	byPriority := describe("queue_waiting_by_priority", "The parts of jetinfer_queue_waiting.", "model", "lane", "priority")
	up := describe("queue_state_up", "1 if JetStream's state could be read; the queue gauges are absent otherwise.")
	bottleneck := describe("ensemble_bottleneck", "The step that limits an ensemble: 1 if it holds requests up now, 0 if it would be the first to.",
		"model", "step", "step_model")
	return func(out chan<- prometheus.Metric) {
		queues, current := mesh.Queues()
		out <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, flag(current))
		for _, q := range queues {
			collectGauges(out, models, q, q.Model)
			for name, lane := range q.Lanes {
				collectGauges(out, lanes, lane, q.Model, string(name))
				for rank, waiting := range [...]int64{lane.WaitingHigh, lane.Waiting - lane.WaitingHigh - lane.WaitingLow, lane.WaitingLow} {
					out <- prometheus.MustNewConstMetric(byPriority, prometheus.GaugeValue, float64(waiting), q.Model, string(name), infer.Priorities()[rank].String())
				}
			}
			if b := q.Bottleneck; b != nil {
				out <- prometheus.MustNewConstMetric(bottleneck, prometheus.GaugeValue, flag(b.Saturated), q.Model, b.Step, b.Model)
			}
		}
	}
}
