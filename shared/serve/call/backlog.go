package call

import (
	"sync"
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
	// leaversInARow is how many callers must leave, with no answer between them, to show how long callers wait.
	leaversInARow = 8
	// minPlace is the least place that tells a pace. With fewer calls out, refusing more would empty the backlog and lose its measurements.
	minPlace = 16
	// keepingUp is how long after a request was sent its answer may invite others to share messages. A queue's
	// bound and its lag count messages, so sharing ends this soon after a backlog has begun to form.
	keepingUp = 500 * time.Millisecond
	// sharedPart is the part of a queue's bound that a process may have out and still share.
	sharedPart = 8
)

// backlogs refuses requests that would only wait until their time is up. A queue that is longer than its
// callers' patience serves nobody: whoever reaches its head is about to leave. Each process judges by its
// own calls, of which it knows how many are out and how fast they return, so there is nothing to agree on.
type backlogs struct {
	mu sync.Mutex // guards the maps and their values
	// open has the versions with calls out.
	open map[versionKey]*backlog
	// invited says until when each version's requests may share messages.
	invited map[versionKey]time.Time
}

type versionKey struct {
	model  string
	number int
}

type backlog struct {
	out int
	pace
	// patience is how long callers have turned out to wait before they leave, and 0 if they stay.
	patience time.Duration
	// leavers have left since the last answer, after longest at most.
	leavers int
	longest time.Duration
	// pressed is when a caller last left or was refused.
	pressed time.Time
	// refused is when a call was last refused.
	refused time.Time
	// perPlace is the time that the latest answer took for each place in its ticket. Several processes get their
	// answers in clumps, so by pace alone each would accept at its best moments, and the queue outgrow the timeout.
	perPlace time.Duration
}

// ticket is a call's entry in its backlog.
type ticket struct {
	began time.Time
	// place is how many calls were out, with this one, if it was accepted amid refusals. Otherwise it is 0.
	place int
	// share says that the call may share a message.
	share bool
}

// pace measures the answers of a model that has requests waiting. It is zero for one that keeps up, or has not answered.
type pace struct {
	// began and latest are the answers that open and end the current window. count leaves out the first.
	began, latest time.Time
	count         int
	// seconds and answers are weighted sums over the closed windows.
	seconds, answers float64
}

func newBacklogs() *backlogs {
	return &backlogs{open: map[versionKey]*backlog{}, invited: map[versionKey]time.Time{}}
}

// enter counts a call in, unless it may be refused and would not be answered within timeout.
func (all *backlogs) enter(v *spec.Version, refusable bool, timeout time.Duration, now time.Time) (ticket, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := versionKey{v.Model, v.Number}
	b := all.open[key]
	if b == nil {
		b = &backlog{}
		all.open[key] = b
	}
	if expected, allowed := b.judge(timeout, now); refusable && b.out > 0 && expected > max(allowed, 0) {
		b.pressed, b.refused = now, now
		return ticket{}, infer.Errorf(infer.QueueFull, "%v is overloaded: behind %d other requests this one would take about %v, and there is time for %v",
			v, b.out, expected.Round(time.Millisecond), allowed.Round(time.Millisecond))
	}
	b.out++
	t := ticket{began: now, share: now.Before(all.invited[key]) && int64(b.out) <= v.Queue.MaxRequests/sharedPart}
	if now.Sub(b.refused) < timeout {
		t.place = b.out
	}
	return t, nil
}

// judge gives the time that one more request would take, which is 0 if nothing is known, and the time that it may.
func (b *backlog) judge(timeout time.Duration, now time.Time) (expected, allowed time.Duration) {
	if now.Sub(b.pressed) > 2*b.patience {
		b.patience = 0
	}
	allowed = time.Duration(usableShare * float64(timeout))
	seconds, answers := b.seconds, b.answers
	if b.patience > 0 {
		allowed = min(allowed, b.patience/2)
		// Callers who leave early get so few answers that no window may have closed.
		seconds, answers = seconds+b.latest.Sub(b.began).Seconds(), answers+float64(b.count)
	}
	if answers == 0 || now.Sub(b.latest) > timeout { // Then its replicas are gone, and requests wait for the next.
		return 0, allowed
	}
	return time.Duration(b.out+1) * max(time.Duration(seconds/answers*float64(time.Second)), b.perPlace), allowed
}

// outcome is how a call ended.
type outcome struct {
	err              *infer.Error
	backlog, invited bool
}

// leave counts a call out, and learns from how it ended.
func (all *backlogs) leave(v *spec.Version, end outcome, t ticket, now time.Time) {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := versionKey{v.Model, v.Number}
	if until := t.began.Add(keepingUp); end.invited && until.After(all.invited[key]) {
		all.invited[key] = until
	} else if now.After(all.invited[key]) {
		delete(all.invited, key)
	}
	b := all.open[key]
	if b.out--; b.out == 0 {
		delete(all.open, key)
		return
	}
	switch took := now.Sub(t.began); {
	case end.err == nil || end.err.Code == infer.ModelFailed || end.err.Code == infer.InvalidInput:
		if b.leavers, b.longest = 0, 0; took > b.patience {
			b.patience = 0
		}
		if b.perPlace = 0; t.place >= minPlace {
			b.perPlace = took / time.Duration(t.place)
		}
		if end.backlog {
			b.answered(now)
		} else {
			b.pace = pace{}
		}
	case end.err.Code == infer.Cancelled:
		b.leavers, b.longest, b.pressed = b.leavers+1, max(b.longest, took), now
		if b.leavers >= leaversInARow {
			b.patience = b.longest
		}
	}
}

func (p *pace) answered(now time.Time) {
	if p.latest = now; p.began.IsZero() {
		p.began = now
		return
	}
	if p.count++; now.Sub(p.began) >= paceWindow {
		p.seconds = paceMemory*p.seconds + now.Sub(p.began).Seconds()
		p.answers = paceMemory*p.answers + float64(p.count)
		p.began, p.count = now, 0
	}
}
