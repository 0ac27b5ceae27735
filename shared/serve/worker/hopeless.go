package worker

import (
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// runTime is a moving mean of how long a target's live jobs take. An update that is lost to another does no harm.
type runTime struct{ mean atomic.Int64 }

func (r *runTime) record(took time.Duration) {
	const weight = 8
	if mean := r.mean.Load(); mean == 0 {
		r.mean.Store(int64(took))
	} else {
		r.mean.Store(mean + (int64(took)-mean)/weight)
	}
}

// hopeless gives an error for a request that has spent most of its time in the queue and would hardly finish in
// the rest, while others wait. In a queue that is too long, every request gets its turn at just that point.
func (m *liveMessage) hopeless(j *job, now time.Time) *infer.Error {
	if !m.backlog || j.Deadline.IsZero() || m.version.Sequence != nil {
		return nil
	}
	left, waited, usual := j.Deadline.Sub(now), now.Sub(j.queued), time.Duration(m.runTime.mean.Load())
	if left >= min(waited, usual*3/2) {
		return nil
	}
	return infer.Errorf(infer.DeadlineExceeded, "%v did not answer within its time: the request waited %v, and was not run with %v left, since a run takes about %v",
		m.version, waited.Round(time.Millisecond), left.Round(time.Millisecond), usual.Round(time.Millisecond))
}
