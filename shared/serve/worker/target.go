package worker

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Target is a loaded version. Its fields say all that the worker needs to know of the kind of model behind it.
type Target struct {
	Version *spec.Version
	// Handlers has one entry for each slot that may work on the version.
	Handlers []infer.Handler
	// Spares is empty, or has a second handler for the instance of each, which is then an infer.Overlapper. See overlap.go.
	// It must be empty for a version that streams, keeps state or is ordered.
	Spares []infer.Handler
	// Batch is the batching in effect, or nil if rows are not counted.
	Batch *spec.Batch
	// Admits is how many jobs a handler holds at most, if it answers after Handle has returned, and otherwise 0. Its jobs
	// may be live, streams or tasks, and spec.Version.Stoppable says whether a live one ends when its caller leaves. It must be 0
	// for a version that keeps state, since the requests of a sequence must end in order.
	Admits int
	// Pooled is set for handlers that share one instance among their jobs. Admits then counts the runs of all of them, each of
	// which may have several jobs, and they say with infer.Job.Occupy when those begin and end. They never refuse a job.
	Pooled bool
	// WatchesCallers, unless nil, reports whether a live job is to have infer.Job.Wanted.
	WatchesCallers func() bool
	// StraySources, unless nil, gives what a job that began at the given time may owe to calls that were made for no job.
	StraySources func(began time.Time) infer.Sources
	// AnyRevision is set for a handler that follows a job's pins by itself.
	AnyRevision bool
	// Delegates is set for a handler that has other models do the work. Its failures then say
	// nothing about this replica, and a task whose last replica died is not suspected of killing it.
	Delegates bool
	// Resumable is set if another replica can take up a task with no work lost. Stop then hands tasks back at once.
	Resumable bool

	// users counts the jobs, open sequences and dispatches that need the target loaded.
	users       sync.WaitGroup
	breaker     breaker
	live, tasks laneStats
	// plainLeft is how many live requests the latest pull has left in the plain subqueue.
	plainLeft atomic.Int64
	// line is set while the target takes direct requests.
	line atomic.Pointer[line]
}

// maxWait is how long a batch waits to be filled.
func (t *Target) maxWait() time.Duration {
	if t.Batch == nil {
		return 0
	}
	return t.Batch.MaxWait
}

// countsJobs reports whether each job takes one of the replica's places. Otherwise each run does.
func (t *Target) countsJobs() bool { return t.Admits > 0 && !t.Pooled }

// AwaitIdle blocks until a target that is no longer served has ended its last job.
func (t *Target) AwaitIdle() { t.users.Wait() }

// laneStats is what a target has lately done in one lane. An update that is lost to another does no harm.
type laneStats struct {
	// lastDemand is when it last asked for work, in Unix nanoseconds.
	lastDemand atomic.Int64
	// meanRun is a moving mean of how long its successful runs took.
	meanRun atomic.Int64
	// meanJobs is the same of how many jobs ran together, in units of 1/oneJob.
	meanJobs atomic.Int64
}

const oneJob = 1 << 20

func (t *Target) stats(lane infer.Lane) *laneStats {
	if lane == infer.Tasks {
		return &t.tasks
	}
	return &t.live
}

func (s *laneStats) usualRun() time.Duration { return time.Duration(s.meanRun.Load()) }

// batches reports whether runs have lately had more than one job.
func (s *laneStats) batches() bool { return s.meanJobs.Load() > oneJob*5/4 }

// quick reports whether a run is known to be short, even after so long a wait for its batch.
func (s *laneStats) quick(wait time.Duration) bool {
	usual := s.usualRun()
	return usual > 0 && usual+wait < quickRun
}

// finishedIn is how many jobs one handler gets through in the given time, and 0 if that is not known.
func (s *laneStats) finishedIn(period time.Duration) int64 {
	usual := s.meanRun.Load()
	if usual <= 0 {
		return 0
	}
	return int64(float64(period) / float64(usual) * float64(s.meanJobs.Load()) / oneJob)
}

// recordRun is called for each job. For a quick model, those that ran together count as one. Otherwise a single batch that lost
// its CPU for a moment would make the model seem slow, and send all callers to the queue, which needs several times the CPU for each.
func (s *laneStats) recordRun(took time.Duration, jobs int) {
	weight := int64(8)
	if s.quick(0) {
		weight *= int64(jobs)
	}
	updateMean(&s.meanRun, int64(took), weight)
	updateMean(&s.meanJobs, oneJob*int64(jobs), weight)
}

func updateMean(mean *atomic.Int64, value, weight int64) {
	if old := mean.Load(); old != 0 {
		value = old + (value-old)/weight
	}
	mean.Store(value)
}

// acquire returns the first target that suits and has a handler for the slot, or nil. The caller ends its use with users.Done.
func (w *Worker) acquire(slot int, suits func(t *Target, standby bool) bool) *Target {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, targets := range [][]*Target{w.targets, w.standbys} {
		for _, target := range targets {
			if slot < len(target.Handlers) && suits(target, i > 0) {
				target.users.Add(1)
				return target
			}
		}
	}
	return nil
}

// route calls run with each job's target, which for a job that is pinned to another revision (see infer.Pins) is not
// the serving one. Jobs keep their order. They have been checked against the serving revision, so the other must have
// the same signature. Those whose revision this slot does not have are refused.
func (s *slot) route(serving *Target, jobs []*job, run func(*Target, []*job)) {
	for len(jobs) > 0 {
		target := serving
		if pins := jobs[0].Pins(); !serving.takes(pins) {
			target = s.worker.acquire(s.index, func(t *Target, _ bool) bool {
				v := t.Version
				return v.Number == serving.Version.Number && pins.Allow(v.Revision) && v.SameSignature(serving.Version)
			})
		}
		if target == nil {
			jobs[0].refuse(errSuperseded(serving.Version))
			jobs = jobs[1:]
			continue
		}
		n := 1
		for n < len(jobs) && target.takes(jobs[n].Pins()) && (target == serving || jobs[n].Pins() != "") {
			n++
		}
		run(target, jobs[:n])
		if target != serving {
			target.users.Done()
		}
		jobs = jobs[n:]
	}
}

func (t *Target) takes(pins infer.Pins) bool { return t.AnyRevision || pins.Allow(t.Version.Revision) }

// checkRequest does not blame a request that was made for another revision, whose signature a forced push has changed.
func checkRequest(v *spec.Version, request *infer.Request) error {
	err := v.CheckRequest(request)
	if err != nil && !request.Pins().Allow(v.Revision) {
		return errSuperseded(v)
	}
	return err
}

func errSuperseded(v *spec.Version) *infer.Error {
	return infer.Errorf(infer.Superseded, "this step was meant for another revision of %v; its ensemble runs it again", v)
}
