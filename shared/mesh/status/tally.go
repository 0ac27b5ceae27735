package status

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// OK stands for success where outcomes are counted by their code.
const OK infer.Code = "ok"

// Key names a tally. Version 0 has what belongs to a model's replicas as a whole.
type Key struct {
	Model   string `json:"model"`
	Version int    `json:"version,omitempty"`
}

// Tally counts what has happened so far, in one process or summed over many. Times are in seconds.
type Tally struct {
	// Callers count live requests: how many came, how each ended, and how long all and the failed ones took.
	Arrived int64                `json:"arrived,omitempty"`
	Live    map[infer.Code]int64 `json:"live,omitempty"`
	Request Histogram            `json:"request,omitzero"`
	Failed  Histogram            `json:"failed,omitzero"`
	// CacheHits and CacheMisses are among those that came. Copies, which came for a shadow's sake, are not.
	CacheHits   int64 `json:"cache_hits,omitempty"`
	CacheMisses int64 `json:"cache_misses,omitempty"`
	Copies      int64 `json:"copies,omitempty"`

	// Replicas count how each attempt at a task ended, and how long jobs of both lanes waited and were handled.
	Tasks       map[infer.Code]int64 `json:"tasks,omitempty"`
	QueueWait   Histogram            `json:"queue_wait,omitzero"`
	Handled     int64                `json:"handled,omitempty"`
	HandledTime float64              `json:"handled_time,omitempty"`
	// They also count the runs of the model.
	Compute   Histogram `json:"compute,omitzero"`
	BatchRows Histogram `json:"batch_rows,omitzero"`
	// BusyTime is how long places for work were taken, out of OpenTime.
	BusyTime float64 `json:"busy_time,omitempty"`
	OpenTime float64 `json:"open_time,omitempty"`
	Tokens   Tokens  `json:"tokens,omitzero"`

	// Last is when a request last ended.
	Last time.Time `json:"last,omitzero"`
}

// Add adds other to t, which shares no memory with it afterwards.
func (t *Tally) Add(other Tally) { t.add(other, 1) }

// Since is what t has counted beyond an earlier reading.
func (t Tally) Since(earlier Tally) (change Tally) {
	change.add(t, 1)
	change.add(earlier, -1)
	return change
}

func (t *Tally) add(other Tally, sign int64) {
	for code, count := range other.Live {
		t.Live = increase(t.Live, code, sign*count)
	}
	for code, count := range other.Tasks {
		t.Tasks = increase(t.Tasks, code, sign*count)
	}
	t.Arrived += sign * other.Arrived
	t.CacheHits += sign * other.CacheHits
	t.CacheMisses += sign * other.CacheMisses
	t.Copies += sign * other.Copies
	t.Handled += sign * other.Handled
	t.Request.add(other.Request, sign)
	t.Failed.add(other.Failed, sign)
	t.QueueWait.add(other.QueueWait, sign)
	t.Compute.add(other.Compute, sign)
	t.BatchRows.add(other.BatchRows, sign)
	t.Tokens.add(other.Tokens, sign)
	t.HandledTime += float64(sign) * other.HandledTime
	t.BusyTime += float64(sign) * other.BusyTime
	t.OpenTime += float64(sign) * other.OpenTime
	if other.Last.After(t.Last) {
		t.Last = other.Last
	}
}

// Outcomes returns the counts of one lane.
func (t Tally) Outcomes(lane infer.Lane) map[infer.Code]int64 {
	if lane == infer.Tasks {
		return t.Tasks
	}
	return t.Live
}

// Served is the part of Request that succeeded. A refusal takes no time, so it would make an overloaded model look fast.
func (t Tally) Served() (served Histogram) {
	served.add(t.Request, 1)
	served.add(t.Failed, -1)
	return served
}

// Ended counts the live requests and the attempts at tasks that have ended, and those of them that are Failures.
func (t Tally) Ended() (all, failed int64) {
	for _, outcomes := range []map[infer.Code]int64{t.Live, t.Tasks} {
		for _, count := range outcomes {
			all += count
		}
	}
	for _, count := range t.Failures() {
		failed += count
	}
	return all, failed
}

// Failures counts those of both lanes by their codes. A caller who left is no failure.
func (t Tally) Failures() (failures map[infer.Code]int64) {
	for _, outcomes := range []map[infer.Code]int64{t.Live, t.Tasks} {
		for code, count := range outcomes {
			if code != OK && code != infer.Cancelled && count > 0 {
				failures = increase(failures, code, count)
			}
		}
	}
	return failures
}
