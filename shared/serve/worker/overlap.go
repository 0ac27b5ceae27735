package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Between two runs, a slot delivers the answers of one and forms the batch of the next. For a model whose runs take a few
// milliseconds, that is a large part of its time. So where the instance is an infer.Overlapper, the slot gives it the next
// batch while the last one runs. The two are in the hands of two handlers, each on a goroutine of its own.
//
// Only a full batch goes ahead, since any other would grow by waiting. It comes from where the last one came from, and only
// while the slot has nothing else to do, so the choice among queues, lines and versions stays that of its source.
// Jobs end in their order. If the run before it takes long after all, the batch is given back, for another replica to take.

const (
	// overlapRun is the longest run that is followed so. Beside a longer one, the time between runs does not count.
	overlapRun = 10 * time.Millisecond
	// maxFollow is how long a batch waits behind a run. It may run here too after it has been given back, so that must be rare.
	maxFollow = time.Second
)

// lap is a call of Handle that overlaps with others.
type lap struct {
	handler infer.Handler
	jobs    []*job
	// begun closes when the instance has begun the first run, and ended when Handle has returned.
	begun, ended chan struct{}
	// answered is when the first job ended. Only noteAnswer sets it, and it is read after ended has closed.
	answered   time.Time
	noteAnswer sync.Once
	// givenBack belongs to the slot's goroutine.
	givenBack bool
}

// mayOverlap reports whether jobs fill a batch of a quick model, and more are likely to follow. So a lone request stays on the slot's goroutine.
func (s *slot) mayOverlap(target *Target, jobs []*job) bool {
	if len(target.Spares) == 0 || jobs[0].Lane != infer.Live || !target.isBrisk() || !target.takesAll(jobs) {
		return false
	}
	return target.isPressed(jobs) && (target.Batch == nil || countRows(jobs)+countRows(jobs)/len(jobs) > s.room(target, infer.Live))
}

// isPressed reports whether more work is likely to follow the jobs at once.
func (t *Target) isPressed(jobs []*job) bool {
	m, live := jobs[0].origin.(*liveMessage)
	l := t.line.Load()
	return len(jobs) > 1 || live && m.backlog || l != nil && l.length.Load() > 0
}

func (t *Target) isBrisk() bool {
	usual := t.live.usualRun()
	return usual > 0 && usual < overlapRun && !t.breaker.tripped()
}

func (t *Target) takesAll(jobs []*job) bool {
	return !slices.ContainsFunc(jobs, func(j *job) bool { return !t.takes(j.Pins()) })
}

// overlap runs the jobs, and the full batches that follow them.
func (s *slot) overlap(from arrival, target *Target, jobs []*job) {
	s.fixedRoom = s.room(target, infer.Live)
	s.beginRun(false)
	s.worker.Gauges.Occupy(1)
	handlers := [...]infer.Handler{target.Handlers[s.index], target.Spares[s.index]}
	var running *lap
	for i := 0; len(jobs) > 0 && target.takesAll(jobs); i++ {
		next := s.startLap(target, handlers[i%len(handlers)], jobs, running)
		if running != nil {
			s.awaitLap(target, running, next)
		}
		running, jobs = next, nil
		select {
		case <-running.begun:
			jobs = from.following(target, s.fixedRoom, running.ended)
		case <-running.ended:
		}
	}
	s.awaitLap(target, running, nil)
	s.worker.Gauges.Occupy(-1)
	s.fixedRoom = 0
	s.route(target, jobs, s.handle)
}

// mayGoOn reports whether the slot has nothing of its own that another batch would keep waiting.
func (s *slot) mayGoOn(target *Target) bool {
	return len(s.deferred) == 0 && s.sequences.empty() && target.isBrisk() && slices.Contains(s.worker.served(), target)
}

func (s *slot) startLap(target *Target, handler infer.Handler, jobs []*job, before *lap) *lap {
	l := &lap{handler: handler, jobs: jobs, begun: make(chan struct{}), ended: make(chan struct{})}
	handed, begun := s.prepare(target, jobs), sync.OnceFunc(func() { close(l.begun) })
	for _, j := range jobs {
		j.lap, j.before, j.Begun, j.Pressed = l, before, begun, true
	}
	go func() {
		defer close(l.ended)
		s.call(target, handler, handed)
	}()
	return l
}

// awaitLap waits for the end of one, and gives the next back if that takes long.
func (s *slot) awaitLap(target *Target, l, next *lap) {
	if next != nil {
		limit := time.NewTimer(maxFollow)
		select {
		case <-l.ended:
		case <-limit.C:
			next.givenBack = true
			for _, j := range next.jobs {
				j.giveBack()
			}
		}
		limit.Stop()
	}
	<-l.ended
	l.jobs = nil // They refer to the lap before, and so to all.
	if deferrer, ok := l.handler.(infer.Deferrer); ok && l.givenBack {
		deferrer.TakeDeferred()
	}
	s.keepDeferred(target, l.handler)
}

// ownTime waits until the jobs of the lap before have ended, and returns how long the instance has had for this one by now.
func (j *job) ownTime() (took time.Duration, now time.Time) {
	began := j.began
	if j.before != nil {
		<-j.before.ended
		if j.before.answered.After(began) {
			began = j.before.answered
		}
	}
	now = time.Now()
	if j.lap != nil {
		j.lap.noteAnswer.Do(func() { j.lap.answered = now })
	}
	return now.Sub(began), now
}

// giveBack ends a live job without an answer, so that it returns to the queue. Its handler's answer is dropped.
func (j *job) giveBack() {
	alreadyEnded := j.ended.Swap(true)
	if alreadyEnded {
		return
	}
	w, m := j.slot.worker, j.origin.(*liveMessage)
	w.Gauges.Running.Add(-1)
	j.measureEnd(infer.Errorf(infer.Cancelled, "the request was left to another replica"), time.Now())
	m.unanswered.Store(true)
	w.unwatch(j)
	m.end()
	j.target.users.Done()
}
