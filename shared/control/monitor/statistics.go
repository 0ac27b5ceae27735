package monitor

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Statistics is what the whole mesh has done for one version. No figure ever falls while the gateway runs.
type Statistics struct {
	Model   string
	Version int
	// Last is when a request last ended, and zero if none has.
	Last time.Time
	// Runs counts batches, and Rows what was in them.
	Runs, Rows int64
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
			t := totals[status.Key{Model: v.Model, Version: v.Number}]
			succeeded := t.Live[status.OK]
			all = append(all, Statistics{
				Model: v.Model, Version: v.Number, Last: t.Last, Runs: t.BatchRows.Count, Rows: int64(t.BatchRows.Sum),
				Succeeded: timed(succeeded, t.Request.Sum-t.FailedTime), Failed: timed(t.Request.Count-succeeded, t.FailedTime),
				Queue: timed(t.QueueWait.Count, t.QueueWait.Sum), Compute: timed(t.Handled, t.HandledTime),
			})
		}
	}
	return all
}

func timed(count int64, seconds float64) Timed {
	return Timed{Count: count, Total: time.Duration(max(seconds, 0) * float64(time.Second))}
}
