package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

const (
	historyStep   = 2
	historyPoints = 5 * 60 / historyStep
)

// History is a model's last five minutes, as series of equal length. Its JSON form is public.
type History struct {
	// Time is in Unix seconds.
	Time         []float64 `json:"time"`
	Rate         []float64 `json:"rate"`
	ErrorRate    []float64 `json:"error_rate"`
	LatencyP50MS []float64 `json:"latency_p50_ms"`
	LatencyP99MS []float64 `json:"latency_p99_ms"`
	Waiting      []float64 `json:"waiting"`
	Replicas     []float64 `json:"replicas"`
	Busy         []float64 `json:"busy"`
}

func (h *History) series() []*[]float64 {
	return []*[]float64{&h.Time, &h.Rate, &h.ErrorRate, &h.LatencyP50MS, &h.LatencyP99MS, &h.Waiting, &h.Replicas, &h.Busy}
}

// History returns the points after a Unix time, for one model or, if that is empty, for all.
func (m *Monitor) History(model string, after float64) map[string]History {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]History{}
	for name, kept := range m.history {
		if model != "" && name != model {
			continue
		}
		first, found := slices.BinarySearch(kept.Time, after)
		if found {
			first++
		}
		part := *kept
		for _, series := range part.series() {
			*series = append([]float64{}, (*series)[first:]...)
		}
		all[name] = part
	}
	return all
}

func pointTime(at time.Time) float64 { return float64(at.Unix() / historyStep * historyStep) }

// remember adds a point for each model, and forgets those that are gone.
func (m *Monitor) remember(at time.Time, queues []status.Queues) {
	now := pointTime(at)
	m.mu.Lock()
	defer m.mu.Unlock()
	next := make(map[string]*History, len(queues))
	for _, q := range queues {
		h := m.history[q.Model]
		if h == nil {
			h = &History{}
		}
		next[q.Model] = h
		if len(h.Time) > 0 && h.Time[len(h.Time)-1] >= now || len(q.Lanes) == 0 { // An unknown backlog is not 0.
			continue
		}
		point := []float64{now, q.Rate, q.ErrorRate, q.LatencyP50MS, q.LatencyP99MS, float64(q.Waiting), float64(q.Replicas), q.Busy}
		for i, series := range h.series() {
			*series = append((*series)[max(len(*series)-historyPoints+1, 0):], point[i])
		}
	}
	m.history = next
	if m.depths != nil {
		m.remembered = now
	}
}

// Statistics is what the whole mesh has done for one version. No figure ever falls while the gateway runs.
type Statistics struct {
	Model   string
	Version int
	// Last is when a request last ended, and zero if none has.
	Last time.Time
	// Runs counts batches, and Rows what was in them.
	Runs, Rows int64
	// CacheHits and CacheMisses count the live requests for a version with a cache.
	CacheHits, CacheMisses int64
	// Succeeded and Failed time whole live requests. Queue and Compute time the wait and the work of each request or task.
	Succeeded, Failed, Queue, Compute Timed
}

// Timed is a number of requests and their time together.
type Timed struct {
	Count int64
	Total time.Duration
}

// Statistics covers every version of every model, in order, and includes each request that was answered before the call.
func (m *Monitor) Statistics(ctx context.Context) []Statistics {
	m.observer.Refresh(ctx)
	totals := m.Totals()
	var all []Statistics
	for _, model := range m.node.Catalog.Models() {
		for _, v := range model.Versions {
			all = append(all, StatisticsOf(v, totals[status.Key{Model: v.Model, Version: v.Number}]))
		}
	}
	return all
}

// StatisticsOf reads a version's tally.
func StatisticsOf(v *spec.Version, t status.Tally) Statistics {
	succeeded := t.Live[status.OK]
	return Statistics{
		Model: v.Model, Version: v.Number, Last: t.Last, Runs: t.BatchRows.Count, Rows: int64(t.BatchRows.Sum), CacheHits: t.CacheHits, CacheMisses: t.CacheMisses,
		Succeeded: timed(succeeded, t.Request.Sum-t.Failed.Sum), Failed: timed(t.Request.Count-succeeded, t.Failed.Sum),
		Queue: timed(t.QueueWait.Count, t.QueueWait.Sum), Compute: timed(t.Handled, t.HandledTime),
	}
}

func timed(count int64, seconds float64) Timed {
	return Timed{Count: count, Total: time.Duration(max(seconds, 0) * float64(time.Second))}
}
