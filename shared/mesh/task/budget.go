package task

import (
	"math/rand/v2"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// A model that sets tasks.attempts gets that many runs, however they end. Otherwise a task fails only
// once the evidence is against the task itself, and two things are counted apart:
//
//   - Losses are runs whose replica died, froze or was cut off. Machines do that through no task's
//     fault, so many are allowed. The later ones run apart from other tasks, which leaves a task that
//     kills replicas to reach the limit alone.
//   - Failures are runs that ended in an error. Their pauses grow quickly, so that few runs outlast the
//     restart of something that the model needs. While the replica fails everything else too, more are allowed.

const (
	firstBackOff = time.Second
	maxBackOff   = 10 * time.Minute

	// attemptsAlone allows for one more loss, to a task that kills the replica from another instance.
	attemptsAlone = 2

	maxLosses = 10
	// quarantineLosses is from how many losses a replica runs only one such task at a time, of all its models.
	quarantineLosses = 6
	// maxHangs is lower than the limit for other failures, since each takes a whole tasks.timeout.
	maxHangs = 3
	// maxOutageFailures spans about half an hour.
	maxOutageFailures = 10
)

// budget decides how often a version's tasks run.
type budget struct{ *spec.Version }

// lastIfLost reports whether a task fails if its running attempt turns out to be lost.
func (b budget) lastIfLost(running *document) bool {
	switch {
	case !b.Tasks.Lenient:
		return running.Attempts >= b.Tasks.Attempts
	case b.Runtime == spec.RuntimeEnsemble:
		// It must outlast a step that kills a process in which both run, and cannot be kept apart from its steps.
		return running.Losses+1 >= 2*maxLosses
	default:
		return running.Losses+1 >= maxLosses
	}
}

// suspect reports whether a task runs outside any batch. Most replicas die through no task's
// fault. So a first loss is excused, if that leaves attempts to run alone.
func (b budget) suspect(current *document) bool {
	if b.Tasks.Lenient {
		return current.lossesByNow() > 1
	}
	excused := current.Attempts == 1 && b.Tasks.Attempts-2 >= attemptsAlone
	return current.State == Running && !excused
}

func (b budget) quarantined(current *document) bool {
	return b.Tasks.Lenient && b.Runtime != spec.RuntimeEnsemble && current.lossesByNow() >= quarantineLosses
}

// lossesByNow is for a task that nobody runs, and so includes an attempt that the record still shows as running.
func (d *document) lossesByNow() int {
	if d.State == Running {
		return d.Losses + 1
	}
	return d.Losses
}

// retry returns the pause before the next attempt, if there is to be one after this failure. inOutage
// means that the replica has been failing everything since before the task's first failure.
func (b budget) retry(running *document, failure *infer.Error, inOutage bool) (pause time.Duration, again bool) {
	// An ensemble's step has had attempts of its own.
	if failure.Code.BadRequest() || b.Runtime == spec.RuntimeEnsemble {
		return 0, false
	}
	if !b.Tasks.Lenient {
		return backOff(running.Attempts - 1), running.Attempts < b.Tasks.Attempts
	}
	failures, limit := max(running.Attempts-running.Losses, 1), b.Tasks.Attempts
	if failure.Code == infer.ModelHung {
		limit = maxHangs
	} else if inOutage {
		limit = maxOutageFailures
	}
	return backOff(2 * (failures - 1)), failures < limit
}

// backOff is spread over the upper half of firstBackOff, doubled so many times.
func backOff(doublings int) time.Duration {
	longest := min(firstBackOff<<min(doublings, 20), maxBackOff)
	return longest/2 + rand.N(longest/2)
}
