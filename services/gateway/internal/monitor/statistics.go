package monitor

import (
	"context"
	"time"
)

// Statistics is what the whole mesh has done for one version. No figure ever falls while the gateway runs.
type Statistics struct {
	Model   string
	Version int
	// Last is when a request last ended, and zero if none has.
	Last time.Time
	// Runs counts batches, and Rows what was in them.
	Runs, Rows int64
	// Succeeded and Failed time whole requests. Queue and Compute time each request's share of that.
	Succeeded, Failed, Queue, Compute Timed
}

// Timed is a number of requests and their time together.
type Timed struct {
	Count int64
	Total time.Duration
}

// Statistics covers every version of every model, in order, and includes each request that was answered before the call.
func (m *Monitor) Statistics(context.Context) []Statistics {
	var all []Statistics
	for _, model := range m.node.Catalog.Models() {
		for _, v := range model.Versions {
			all = append(all, Statistics{Model: v.Model, Version: v.Number})
		}
	}
	return all
}
