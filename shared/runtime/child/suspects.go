package child

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// When a process dies with several calls open, at most one of them is to blame, and usually nothing says which. All of
// them run again within the same Run, so the innocent lose only time, and no attempt. Only a call that dies alone, or is
// seen to hang, gets the error. To bring that about, a call has less and less company each time that it dies:
//
//   - The first death changes nothing, since most have a cause that does not return, such as a kill from outside.
//   - After each further one the call is a suspect, and starts only while fewer suspects are running than a quarter
//     of the calls that it died with. The innocent succeed and drop out. New calls are not held up by this.
//   - A suspect that dies although it started as the only one goes first in the next process, and all others wait for it.
//
// So a call that always crashes among 64 costs at most six processes, and the others do not run one by one.
const narrowing = 4

// suspicion is what one run's deaths have made of it.
type suspicion struct {
	excused bool
	// among is 0 unless the run is a suspect, which starts only while fewer suspects than that are running.
	among int
	alone bool
}

// quarantine keeps suspects apart.
type quarantine struct {
	mu sync.Mutex // guards the rest
	// suspects counts those that are running, and loners the runs that are alone or wait to be.
	suspects, loners int
	lonerRuns        bool
	// changed closes when a run that waits may be able to start. It is nil while none waits.
	changed chan struct{}
}

// enter counts a run as started, or else returns what to wait for before trying again.
func (q *quarantine) enter(s *suspicion) (retry <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case s.alone && !q.lonerRuns:
		q.lonerRuns = true
	case q.loners == 0 && s.among == 0:
	case q.loners == 0 && q.suspects < s.among:
		q.suspects++
	default:
		if q.changed == nil {
			q.changed = make(chan struct{})
		}
		return q.changed
	}
	return nil
}

// leave undoes enter.
func (q *quarantine) leave(s *suspicion) {
	if s.alone {
		q.change(func() { q.lonerRuns = false })
	} else if s.among > 0 {
		q.change(func() { q.suspects-- })
	}
}

// narrow takes the death of a run that is not running now, among so many calls.
func (q *quarantine) narrow(s *suspicion, calls int) {
	switch {
	case !s.excused:
		s.excused = true
	case s.among == 1:
		q.isolate(s)
	case s.among == 0:
		s.among = max(calls/narrowing, 1)
	default:
		s.among = max(min(calls, s.among)/narrowing, 1)
	}
}

// isolate keeps other runs from starting until dismiss. It does not wait for those that have started, which may take hours.
// After a death there are none.
func (q *quarantine) isolate(s *suspicion) {
	if !s.alone {
		s.alone = true
		q.change(func() { q.loners++ })
	}
}

func (q *quarantine) dismiss(s *suspicion) {
	if s.alone {
		q.change(func() { q.loners-- })
	}
}

func (q *quarantine) change(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// predictAmongOthers is predict for a host with a mux.
func (i *Instance) predictAmongOthers(ctx context.Context, r request) ([]tensor.Tensor, error) {
	var s suspicion
	defer i.quarantine.dismiss(&s)
	if slices.ContainsFunc(r.jobs, func(j *infer.Job) bool { return j.Suspect }) {
		s.excused = true
		i.quarantine.isolate(&s)
	}
	for resent := false; ; {
		c, err := i.admit(ctx, &s, r.awaitLoad)
		if err != nil {
			return nil, err
		}
		i.supervisor.failures.Store(0)
		answer, err := c.call(ctx, r)
		i.quarantine.leave(&s)
		lost, died := errors.AsType[*casualty](err)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil:
			return i.decode(answer)
		case errors.Is(err, errTimedOut):
			return nil, infer.Errorf(infer.ModelHung, "%v did not answer within its timeout of %v, so the call was cancelled", i.version, r.timeout)
		case !died:
			// The process had ended before the call was sent.
		case lost.calls == 1 && lost.unread && !lost.hung && !lost.responded && !resent:
			resent = true // It died while idle.
		case lost.guilty:
			for _, j := range r.jobs {
				j.Suspect = true
			}
			return nil, i.blame(lost.ending, r)
		case lost.responded || i.version.RunsOnce():
			return nil, infer.Errorf(infer.ModelCrashed, "%v had %d calls open when %s; this one cannot run again", i.version, lost.calls, lost.description)
		case lost.culprit == 0:
			i.quarantine.narrow(&s, lost.calls)
		}
	}
}

// admit waits for a process, and then for the quarantine. In that order, every run that died with the last process has
// been judged before any starts on the next.
func (i *Instance) admit(ctx context.Context, s *suspicion, awaitLoad func() (loaded func())) (*child, error) {
	for {
		c, err := i.supervisor.acquire(ctx, awaitLoad)
		if err != nil {
			return nil, err
		}
		retry := i.quarantine.enter(s)
		if retry == nil {
			return c, nil
		}
		if awaitLoad != nil {
			defer awaitLoad()() // This wait is no more the run's own time than a load is.
			awaitLoad = nil
		}
		if err := i.supervisor.await(ctx, retry); err != nil {
			return nil, err
		}
	}
}

// blame words the error of the call that ended a process.
func (i *Instance) blame(end *ending, r request) error {
	switch {
	case end.fatal.kind != 0:
		return i.fatalError(end.fatal)
	case end.place != "":
		return infer.Errorf(infer.ModelHung, "%v blocked its event loop beyond its timeout of %v, so its %s process was killed%s",
			i.version, r.timeout, i.name, infer.Details("blocked at "+end.place))
	case end.hung:
		return i.hungError(r.timeout)
	default:
		return i.crashError(end.description)
	}
}
