package monitor

import (
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// sample is every version's counts at one time.
type sample struct {
	at      time.Time
	tallies map[status.Key]*status.Tally
	// submitted counts the tasks that each queue has ever taken. It is empty if that could not be read.
	submitted map[string]uint64
}

func newSample(models []*spec.Model, tallies map[status.Key]*status.Tally, depths map[string]queue.Depth) sample {
	s := sample{at: time.Now(), tallies: tallies, submitted: make(map[string]uint64, len(models))}
	for _, model := range models {
		if depth, ok := depths[wire.StreamName(infer.Tasks, model.Name)]; ok {
			s.submitted[model.Name] = depth.Received
		}
	}
	return s
}

// ByModel sums the tallies of each model's versions.
func ByModel(tallies map[status.Key]status.Tally) map[string]status.Tally {
	models := map[string]status.Tally{}
	for key, tally := range tallies {
		total := models[key.Model]
		total.Add(tally)
		models[key.Model] = total
	}
	return models
}

// recent is what a model has counted within the window. Its Arrived includes tasks.
type recent struct {
	status.Tally
	seconds  float64
	versions map[int]status.Tally
}

func (s sample) since(earlier sample) map[string]recent {
	seconds := s.at.Sub(earlier.at).Seconds()
	changes := make(map[string]recent, len(s.submitted))
	for key, tally := range s.tallies {
		before := earlier.tallies[key]
		if before == tally {
			continue
		}
		counted, change := *tally, changes[key.Model]
		if before != nil {
			counted = tally.Since(*before)
		}
		change.Add(counted)
		if key.Version != 0 {
			if change.versions == nil {
				change.versions = map[int]status.Tally{}
			}
			change.versions[key.Version] = counted
		}
		change.seconds = seconds
		changes[key.Model] = change
	}
	for model, submitted := range s.submitted {
		if before, ok := earlier.submitted[model]; ok && submitted > before {
			change := changes[model]
			change.Arrived, change.seconds = change.Arrived+int64(submitted-before), seconds
			changes[model] = change
		}
	}
	return changes
}

func (r recent) load() status.Load {
	ended, failed := r.Ended()
	served := r.Served()
	return status.Load{
		ArrivalRate: round(r.perSecond(r.Arrived)), Rate: round(r.perSecond(ended)), ErrorRate: round(r.perSecond(failed)),
		LatencyP50MS: round(1000 * served.Quantile(status.Seconds, 0.5)), LatencyP99MS: round(1000 * served.Quantile(status.Seconds, 0.99)),
		QueueWaitMS: round(1000 * r.QueueWait.Mean()), ComputeMS: round(1000 * r.Compute.Mean()),
		BatchRows: round(r.BatchRows.Mean()), Busy: round(r.busy()),
	}
}

func (r recent) perSecond(count int64) float64 { return ratio(float64(count), r.seconds) }

func (r recent) busy() float64 { return min(ratio(r.BusyTime, r.OpenTime), 1) }

// ratio is 0 where nothing was measured.
func ratio(a, b float64) float64 {
	if a <= 0 || b <= 0 {
		return 0
	}
	return a / b
}

func round(value float64) float64 { return math.Round(value*1000) / 1000 }

const (
	// manyQueues is where listing them each second begins to cost.
	manyQueues = 30
	// maxListAge bounds the harm of changes that cancel out to the byte.
	maxListAge = 10 * time.Second
)

// depthReader spares an idle mesh with many models the listing of its streams.
// If all queues were empty and the broker holds exactly as much as it did then, they still are.
type depthReader struct {
	// empty is the last listing, if it was of many queues that were all empty.
	empty  map[string]queue.Depth
	usage  usage
	listed time.Time
}

type usage struct {
	memory, disk uint64
	streams      int
}

func (r *depthReader) read(ctx context.Context, js jetstream.JetStream) (map[string]queue.Depth, error) {
	var now usage
	if r.empty != nil {
		account, err := js.AccountInfo(ctx)
		if err != nil {
			return nil, err
		}
		now = usage{account.Memory, account.Store, account.Streams}
		if now == r.usage && time.Since(r.listed) < maxListAge {
			return r.empty, nil
		}
	}
	depths, err := queue.Depths(ctx, js)
	r.empty, r.usage, r.listed = depths, now, time.Now()
	for _, depth := range depths {
		if !depth.Oldest.IsZero() || len(depths) < manyQueues {
			r.empty = nil
		}
	}
	return depths, err
}
