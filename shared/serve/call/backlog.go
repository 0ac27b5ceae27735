package call

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// usableShare is the part of its time that a request may be expected to take. The rest allows for error.
	usableShare = 0.8
	// paceWindow is the least time over which answers are counted, and paceMemory the weight that the older windows keep.
	paceWindow = 500 * time.Millisecond
	paceMemory = 0.75
	// longWindow is a window that may hold a pause, such as a reload or a wait for a GPU. It counts
	// only if another has ended within recurrence times its length, as they do for a slow model.
	longWindow = 4 * paceWindow
	recurrence = 10
	// leaversInARow is how many callers must leave, with no answer between them, to show how long callers wait.
	leaversInARow = 8
	// minPlace is the least place that tells a pace. With fewer calls out, refusing more would empty the backlog and lose its measurements.
	minPlace = 16
)

// backlogs refuses requests that would only wait until their time is up. A queue that is longer than its
// callers' patience serves nobody: whoever reaches its head is about to leave. Each process judges by its
// own calls, of which it knows how many are out and how fast they return, so there is nothing to agree on.
//
// A new request is expected to take as long as the calls that will go before it, and itself, need at the pace of recent answers.
// Only answers from a model with a backlog count, since an idle model's say how often it is asked, not what it can do.
// The request is refused if that time is more than most of its timeout, or more than half of what callers have lately
// waited before they left. The map has the versions with calls out, so nothing is remembered of a backlog that has ended.
type backlogs map[spec.VersionKey]*backlog

type backlog struct {
	// shares has those with calls out.
	shares map[infer.Share]*share
	pace
	// refused is when a call was last refused.
	refused time.Time
}

// share is the part of a backlog that has one priority and key. One key's impatient callers say nothing about another's.
type share struct {
	owner infer.Share
	of    *backlog
	out   int
	// patience is how long callers have turned out to wait before they leave, and 0 if they stay.
	patience time.Duration
	// leavers have left since the last answer, after longest at most.
	leavers int
	longest time.Duration
	// pressed is when a caller last left or was refused.
	pressed time.Time
	// perPlace is how long the latest answer took, divided by its ticket's place. It is a floor under the pace. Processes
	// that share a queue get their answers in clumps, so the pace of each swings. Judging by that alone, each would accept
	// at its best moments, and together they would grow the queue beyond the timeout. What a whole wait took does not swing.
	perPlace time.Duration
}

// ticket is a call's entry in its backlog.
type ticket struct {
	began time.Time
	share *share
	// place is how many of this process's calls were ahead when this one was accepted, counting itself. It is recorded
	// only while calls are being refused, since only then does the length of the queue come from this rule. Otherwise it is 0.
	place int
}

// pace measures the answers of a model that has requests waiting. It is zero for one that keeps up, or has not answered.
type pace struct {
	// began and latest are the answers that open and end the current window. count leaves out the first.
	began, latest time.Time
	count         int
	// seconds and answers are weighted sums over the closed windows.
	seconds, answers float64
	// lastLong is when the latest long window closed.
	lastLong time.Time
}

// enter counts a call in, unless it may be refused and would not be answered within timeout.
func (all backlogs) enter(v *spec.Version, own infer.Share, refusable bool, timeout time.Duration, now time.Time) (ticket, error) {
	key := v.Key()
	b := all[key]
	if b == nil {
		b = &backlog{shares: map[infer.Share]*share{}}
		all[key] = b
	}
	s := b.shares[own]
	if s == nil {
		s = &share{owner: own, of: b}
	}
	ahead := b.ahead(own, s.out)
	if expected, allowed := b.judge(s, ahead, timeout, now); refusable && ahead > 0 && expected > max(allowed, 0) {
		s.pressed, b.refused = now, now
		return ticket{}, infer.Errorf(infer.QueueFull, "%v is overloaded: behind %d other requests this one would take about %v, and there is time for %v",
			v, ahead, expected.Round(time.Millisecond), allowed.Round(time.Millisecond))
	}
	s.out++
	if s.out == 1 {
		b.shares[own] = s
	}
	t := ticket{began: now, share: s}
	if now.Sub(b.refused) < timeout {
		t.place = ahead + 1
	}
	return t, nil
}

// ahead counts the calls that replicas will take before a new one of a share that has so many out.
// Its own all go first, and each of its turns follows one of every other key, and a streak of each higher priority.
func (b *backlog) ahead(own infer.Share, out int) int {
	if out > 0 && len(b.shares) == 1 {
		return out
	}
	ahead, higher := 0, 0
	for other, s := range b.shares {
		switch {
		case other.Priority == own.Priority:
			ahead += min(s.out, out+1)
		case other.Priority > own.Priority:
			higher += s.out
		}
	}
	return ahead + min(higher, infer.Precedence*(ahead+1))
}

// judge gives the time that one more request would take, which is 0 if nothing is known, and the time that it may.
func (b *backlog) judge(s *share, ahead int, timeout time.Duration, now time.Time) (expected, allowed time.Duration) {
	if now.Sub(s.pressed) > 2*s.patience {
		s.patience = 0
	}
	allowed = time.Duration(usableShare * float64(timeout))
	seconds, answers := b.seconds, b.answers
	if s.patience > 0 {
		allowed = min(allowed, s.patience/2)
		// Callers who leave early get so few answers that no window may have closed.
		seconds, answers = seconds+b.latest.Sub(b.began).Seconds(), answers+float64(b.count)
	}
	if answers == 0 || now.Sub(b.latest) > timeout { // Then its replicas are gone, and requests wait for the next.
		return 0, allowed
	}
	return time.Duration(ahead+1) * max(time.Duration(seconds/answers*float64(time.Second)), s.perPlace), allowed
}

// leave counts a call out.
func (all backlogs) leave(v *spec.Version, t ticket) {
	s := t.share
	s.out--
	if s.out > 0 {
		return
	}
	delete(s.of.shares, s.owner)
	if len(s.of.shares) == 0 {
		delete(all, v.Key())
	}
}

// learn takes how a call has ended. backlogged says whether its answer told of a backlog.
func (t ticket) learn(failure *infer.Error, backlogged bool, now time.Time) {
	s, b := t.share, t.share.of
	switch took := now.Sub(t.began); {
	case failure == nil || failure.Code == infer.ModelFailed || failure.Code == infer.InvalidInput:
		s.leavers, s.longest, s.perPlace = 0, 0, 0
		if took > s.patience {
			s.patience = 0
		}
		if t.place >= minPlace {
			s.perPlace = took / time.Duration(t.place)
		}
		if backlogged {
			b.answered(now)
		} else {
			b.pace = pace{}
		}
	case failure.Code == infer.Cancelled:
		s.leavers, s.longest, s.pressed = s.leavers+1, max(s.longest, took), now
		if s.leavers >= leaversInARow {
			s.patience = s.longest
		}
	}
}

func (p *pace) answered(now time.Time) {
	p.latest = now
	if p.began.IsZero() {
		p.began = now
		return
	}
	p.count++
	took := now.Sub(p.began)
	if took < paceWindow {
		return
	}
	pause := false
	if took >= longWindow {
		pause, p.lastLong = now.Sub(p.lastLong) > recurrence*took, now
	}
	if !pause {
		p.seconds = paceMemory*p.seconds + took.Seconds()
		p.answers = paceMemory*p.answers + float64(p.count)
	}
	p.began, p.count = now, 0
}
