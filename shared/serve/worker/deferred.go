package worker

import (
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// maxDeferred bounds a slot's deferred jobs. Past it they run without waiting for the queue.
	maxDeferred = 32
	// maxDeferral is how long a deferred job lets others pass. A live one gives a quarter of its remaining time at most.
	maxDeferral = 10 * time.Minute
)

// deferredJob is one that its handler suspects of hanging. It may hold the slot until its
// timeout, so the slot keeps it, with its message unacked, until the queues are empty or it is due.
type deferredJob struct {
	*infer.Job
	target *Target
	due    time.Time
}

// keepDeferred takes over the jobs that a handler of the target has just put off.
func (s *slot) keepDeferred(target *Target, handler infer.Handler) {
	deferrer, ok := handler.(infer.Deferrer)
	if !ok {
		return
	}
	for _, j := range deferrer.TakeDeferred() {
		wait := maxDeferral
		if !j.Deadline.IsZero() {
			wait = min(wait, time.Until(j.Deadline)/4)
		}
		s.deferred = append(s.deferred, deferredJob{j, target, time.Now().Add(wait)})
	}
	slices.SortStableFunc(s.deferred, func(a, b deferredJob) int { return a.due.Compare(b.due) })
}

// mayRunDeferred is false while tasks are not pulled, since their queue then only seems to be empty.
func (s *slot) mayRunDeferred() bool {
	return len(s.deferred) > 0 && s.worker.finishing.Load() < maxFinishing
}

// runOverdue ends the deferred jobs that have been cancelled, and runs those that may wait no longer.
func (s *slot) runOverdue() {
	overdue := func(d deferredJob) bool {
		return d.Context.Err() != nil || len(s.deferred) > maxDeferred || time.Now().After(d.due)
	}
	for i := slices.IndexFunc(s.deferred, overdue); i >= 0; i = slices.IndexFunc(s.deferred, overdue) {
		s.runDeferred(i)
	}
}

// runDeferred runs a live job together with the target's others, whose deadlines leave time for one long run at most.
func (s *slot) runDeferred(i int) {
	first := s.deferred[i]
	merges := first.Lane == infer.Live && first.Context.Err() == nil
	var jobs []*infer.Job
	s.deferred = slices.DeleteFunc(s.deferred, func(d deferredJob) bool {
		taken := d.Job == first.Job || merges && d.Lane == infer.Live && d.target == first.target
		if taken {
			jobs = append(jobs, d.Job)
		}
		return taken
	})
	s.hand(first.target, jobs)
}
