package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Queues says where one model's requests are, across the mesh. Its JSON form is public.
type Queues struct {
	Model    string       `json:"model"`
	Service  spec.Service `json:"service"`
	Replicas int          `json:"replicas"`
	// State is set by a survey.
	State Condition `json:"state,omitempty"`
	// Waiting is all that has not begun: in the lanes, Pending and BatchWaiting. It lacks the first while Lanes is empty.
	Waiting int64 `json:"waiting"`
	// Lanes is empty while JetStream's state cannot be read.
	Lanes            map[infer.Lane]Lane `json:"lanes"`
	Pending          int64               `json:"pending"`
	BatchWaiting     int64               `json:"batch_waiting"`
	Running          int64               `json:"running"`
	CallbacksWaiting int64               `json:"callbacks_waiting"`
	InFlight         int64               `json:"in_flight"`
	Load
	// Errors counts the failures of the last seconds by their codes.
	Errors          map[infer.Code]int64 `json:"errors,omitempty"`
	DesiredReplicas int                  `json:"desired_replicas"`
	// Obstacle is that of the first version that has one, among those that take calls by default.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	// Calls are the models that the model's own code has been seen to call, sorted.
	Calls []string `json:"calls,omitempty"`
	// Tokens is set for a model that has read or written any.
	Tokens *TokenLoad `json:"tokens,omitempty"`
	// Bottleneck is set for an ensemble that has had work lately.
	Bottleneck *Bottleneck `json:"bottleneck,omitempty"`
	// Versions has an entry for each of the model's, in rising order.
	Versions []VersionLoad `json:"versions"`
	// Shadow is nil for a model without one. Copies are the requests in flight that serve only a shadow, this model's or another's.
	Shadow *ShadowReport `json:"shadow,omitempty"`
	Copies int64         `json:"copies,omitempty"`
	// CacheBytes is what all callers keep of the model's answers.
	CacheBytes int64 `json:"cache_bytes,omitempty"`
}

// HasCache reports whether any version has one.
func (q Queues) HasCache() bool {
	return slices.ContainsFunc(q.Versions, func(v VersionLoad) bool { return v.CacheHits != nil })
}

// VersionLoad is one version's part of a Load.
type VersionLoad struct {
	Version      int     `json:"version"`
	Rate         float64 `json:"rate"`
	ErrorRate    float64 `json:"error_rate"`
	LatencyP50MS float64 `json:"latency_p50_ms"`
	LatencyP99MS float64 `json:"latency_p99_ms"`
	ComputeMS    float64 `json:"compute_ms"`
	// CacheHits is the share of live requests that the cache has answered, from 0 to 1. It is nil for a version without one.
	CacheHits *float64 `json:"cache_hits,omitempty"`
	// State is set by a survey, for a version that takes no calls.
	State Condition `json:"state,omitempty"`
	// Bottleneck is the limit among this version's own steps.
	Bottleneck *Bottleneck `json:"bottleneck,omitempty"`
}

// Load is how a model has fared in the last seconds. Times are 0 where nothing was measured.
type Load struct {
	// ArrivalRate, Rate and ErrorRate are the requests and tasks that came, ended and failed in a second.
	ArrivalRate float64 `json:"arrival_rate"`
	Rate        float64 `json:"rate"`
	ErrorRate   float64 `json:"error_rate"`
	// The latencies are of live requests that succeeded, from accepted to answered.
	LatencyP50MS float64 `json:"latency_p50_ms"`
	LatencyP99MS float64 `json:"latency_p99_ms"`
	// QueueWaitMS, ComputeMS and BatchRows are means.
	QueueWaitMS float64 `json:"queue_wait_ms"`
	ComputeMS   float64 `json:"compute_ms"`
	BatchRows   float64 `json:"batch_rows"`
	// Busy is the share of their time that the replicas' instances worked, from 0 to 1.
	Busy float64 `json:"busy"`
}

// Bottleneck is the step that limits an ensemble.
type Bottleneck struct {
	// Version is the ensemble's version that has the step.
	Version int `json:"version,omitempty"`
	// Step is "outer/inner" for a step of a nested ensemble, and empty if the ensemble's own replicas are the limit.
	Step  string `json:"step"`
	Model string `json:"model"`
	// Saturated means that the step holds requests up now. Otherwise it is the one that would first.
	Saturated bool `json:"saturated"`
}

// Lane is the state of one queue.
type Lane struct {
	Waiting          int64   `json:"waiting"`
	Bytes            int64   `json:"bytes"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	// WaitingHigh and WaitingLow are parts of Waiting. Delayed tasks, and enqueued messages that are no tasks yet, count as normal.
	WaitingHigh int64 `json:"waiting_high"`
	WaitingLow  int64 `json:"waiting_low"`
}

// Summarize joins the reports with JetStream's state, which is nil if it could not be read.
func Summarize(model *spec.Model, reports []Report, depths map[string]queue.Depth) Queues {
	var counts Counts
	replicas := 0
	for _, report := range reports {
		counts.add(report.Models[model.Name].Counts)
		if report.Serves(model.Name, 0) {
			replicas++
		}
	}
	queues := Queues{
		Model: model.Name, Service: model.Service(), Replicas: replicas, Lanes: map[infer.Lane]Lane{},
		Waiting: counts.Pending + counts.BatchWaiting, Pending: counts.Pending, BatchWaiting: counts.BatchWaiting, Running: counts.Running,
		CallbacksWaiting: counts.CallbacksWaiting, InFlight: counts.InFlight, Copies: counts.Copies, CacheBytes: counts.CacheBytes,
	}
	for _, report := range reports {
		queues.Calls = append(queues.Calls, report.Models[model.Name].Calls...)
	}
	slices.Sort(queues.Calls)
	queues.Calls = slices.Compact(queues.Calls)
	for _, v := range model.Defaults() {
		queues.Obstacle = cmp.Or(queues.Obstacle, FindObstacle(reports, v))
	}
	if depths == nil {
		return queues
	}
	for _, name := range queue.Lanes() {
		depth := depths[wire.StreamName(name, model.Name)]
		if name == infer.Tasks {
			depth = depth.Plus(depths[wire.IntakeName(model.Name)])
		}
		// JetStream counts messages that were handed back or postponed together with running ones.
		lane := Lane{Waiting: depth.Undelivered + max(depth.Unsettled-counts.unacked(name), 0), Bytes: depth.Bytes}
		lane.WaitingHigh, lane.WaitingLow = depth.High, depth.Low
		if lane.Waiting > 0 {
			lane.OldestAgeSeconds = max(time.Since(depth.Oldest).Seconds(), 0)
		}
		queues.Lanes[name] = lane
		queues.Waiting += lane.Waiting
	}
	return queues
}
