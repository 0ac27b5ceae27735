package worker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// lineTime is how much work may wait in a line.
	lineTime = 80 * time.Millisecond
	// quickRun is the longest run behind which work may wait in a replica. After a longer one, another replica is likely to be free sooner.
	quickRun = 30 * time.Millisecond
	// maxStay is how long work may wait in a replica when a run takes longer than it was expected to.
	maxStay = 250 * time.Millisecond
	// linePart is the part of a queue's bounds that a replica may hold beside it. A very small bound thus stays exact.
	linePart = 8
)

// line holds the direct requests of one target until a slot takes them. It is short by design: whatever would
// wait long belongs in the queue, where it counts as a backlog and any replica can have it.
type line struct {
	lane   *directLane
	target *Target
	slots  []*slot
	// seats has the room that each slot's handler last had.
	seats []atomic.Int64
	// length repeats len(waiting) for slots that only look, and rows is how much of a batch those would take.
	length, rows atomic.Int64
	// served is when a slot last took from it, in Unix nanoseconds.
	served atomic.Int64
	// queued is how many requests were last seen waiting in the queue, and replicas how many share them.
	queued, replicas atomic.Int64
	// behind is set from when a slow model takes a request from the queue until it finds that empty. Others may
	// have queued up during the run, and a direct request would overtake them by a whole run.
	behind atomic.Bool

	// The lane's mu guards the rest.
	waiting []*directMessage
	order   lineOrder
	bytes   int64
	// watchdog is running if watched is set.
	watchdog *time.Timer
	watched  bool
}

func openLine(lane *directLane, target *Target, slots []*slot) *line {
	l := &line{lane: lane, target: target, slots: slots, seats: make([]atomic.Int64, len(slots))}
	l.watchdog = time.AfterFunc(time.Hour, l.checkStay)
	l.watchdog.Stop()
	target.line.Store(l)
	return l
}

// close returns what was waiting.
func (l *line) close() []*directMessage {
	l.target.line.Store(nil)
	l.watchdog.Stop()
	return l.pop(len(l.waiting))
}

// places is how many requests may wait: those that the slots can start at once, and for quick work lineTime's worth more.
func (l *line) places() int {
	t := l.target
	if t.breaker.tripped() {
		return 0 // The queue has the means to share work between replicas that fail and those that do not.
	}
	quick := t.live.quick(t.maxWait())
	if t.maxWait() > 0 && !quick {
		return 0 // Its batches fill only if all requests meet in one place.
	}
	var present, seats int64
	for i, s := range l.slots {
		if !s.away.Load() {
			present, seats = present+1, seats+l.seats[i].Load()
		}
	}
	switch ahead := t.live.finishedIn(lineTime); {
	case present == 0:
		return 0
	case t.Admits > 0:
		return int(seats + ahead)
	case quick:
		return int(present * max(ahead, 1))
	default:
		return int(present)
	}
}

// free is how many more requests the line would take. Those in the queue have their places first.
func (l *line) free() int {
	if l.behind.Load() {
		return 0
	}
	replicas := max(l.replicas.Load(), 1)
	share := (l.queued.Load() + replicas - 1) / replicas
	allowed := int(l.target.Version.Queue.MaxRequests/linePart) - (len(l.lane.held) - l.lane.streams)
	return max(min(l.places()-len(l.waiting), allowed)-int(share), 0)
}

func (l *line) fits(p *directMessage) bool {
	return l.free() > 0 && (len(l.waiting) == 0 || l.bytes+p.bytes <= l.target.Version.Queue.MaxBytes/linePart)
}

func (l *line) push(p *directMessage) {
	l.waiting = l.order.insert(l.waiting, p)
	l.count(1, l.rowsOf(p), p.bytes)
	if !l.watched {
		l.watched = true
		l.watchdog.Reset(maxStay)
	}
	l.rouse()
}

// pop takes out the first n.
func (l *line) pop(n int) []*directMessage {
	first := slices.Clone(l.waiting[:n])
	l.waiting = slices.Delete(l.waiting, 0, n)
	var rows int
	var bytes int64
	for _, p := range first {
		rows, bytes = rows+l.rowsOf(p), bytes+p.bytes
	}
	l.count(-n, -rows, -bytes)
	return first
}

// remove reports whether the request was still waiting.
func (l *line) remove(p *directMessage) bool {
	i := slices.Index(l.waiting, p)
	if i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
		l.count(-1, -l.rowsOf(p), -p.bytes)
	}
	return i >= 0
}

// rowsOf is 1 where rows are not counted.
func (l *line) rowsOf(p *directMessage) int {
	if inputs := p.request[0].Inputs; l.target.Batch != nil && len(inputs) > 0 {
		return max(inputs[0].Rows(), 1)
	}
	return 1
}

func (l *line) count(requests, rows int, bytes int64) {
	l.bytes += bytes
	l.rows.Add(int64(rows))
	l.length.Add(int64(requests))
	l.lane.worker.Gauges.BatchWaiting.Add(int64(requests))
}

// rouse wakes one slot that is looking for work, if there is one. The others look at the line when their runs end, or when it has the batch that they want.
func (l *line) rouse() {
	for i, s := range l.slots {
		if l.seats[i].Load() == 0 {
			continue
		}
		roused := s.looking.CompareAndSwap(true, false)
		if roused {
			s.wake.notify()
			return
		}
	}
	for _, s := range l.slots {
		if wants := s.wants.Load(); wants > 0 && l.rows.Load() >= wants {
			s.wake.notify()
		}
	}
}

// take returns the first requests that together have so many rows. It takes a larger one by itself unless it must fit.
func (l *line) take(rows int, mustFit bool) []*directMessage {
	l.lane.mu.Lock()
	defer l.lane.mu.Unlock()
	n := 0
	for ; n < len(l.waiting) && rows > 0; n++ {
		own := l.rowsOf(l.waiting[n])
		if own > rows && (n > 0 || mustFit) {
			break
		}
		rows -= own
		if p := l.waiting[n]; p.request[0].Stream {
			p.streaming = true
			l.lane.streams++
		}
	}
	return l.pop(n)
}

// checkStay declines all that waits once the oldest has waited for maxStay, and takes no more until a slot is back.
func (l *line) checkStay() {
	var declined []*directMessage
	l.lane.mu.Lock()
	var stay time.Duration
	for _, p := range l.waiting {
		stay = max(stay, time.Since(p.arrived))
	}
	l.watched = len(l.waiting) > 0 && stay < maxStay
	if l.watched {
		l.watchdog.Reset(maxStay - stay)
	} else if len(l.waiting) > 0 {
		declined = l.pop(len(l.waiting))
		for _, s := range l.slots {
			s.away.Store(true)
		}
	}
	l.lane.mu.Unlock()
	declineAll(declined)
}

// isBehind reports whether the direct lane waits to hear that a queue is empty, which a waiting pull would not tell for a second.
func (t *Target) isBehind(lane infer.Lane) bool {
	l := t.line.Load()
	return lane == infer.Live && l != nil && (l.behind.Load() || l.queued.Load() > 0)
}

// sawQueue notes what a pull from the target's live queue has shown: how many requests it left there, and whether it took any.
func (t *Target) sawQueue(left int, took bool) {
	if l := t.line.Load(); l != nil {
		l.queued.Store(int64(left))
		l.behind.Store(took && t.Admits == 0 && len(t.Handlers) == 1 && !t.live.quick(0))
	}
}
