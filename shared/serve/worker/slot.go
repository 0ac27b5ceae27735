package worker

import (
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// stallPoll is how often a pooled handler without room is asked again. It has room after a stall, though no job has ended.
const stallPoll = 100 * time.Millisecond

// source gets work for one slot, and runs none of it. It learns from slot.demand how much to get, and hands
// that over with slot.offer, from any goroutine. Its own methods are called only by the slot's goroutine.
type source interface {
	// ask seeks work for the targets, and is called again whenever the slot wakes. Without mayWait, the slot
	// has other things to do, and wants only what is ready now. retry, unless 0, is how soon to ask again.
	ask(targets []*Target, mayWait bool) (retry time.Duration)
	// closed reports that nothing more will be offered, which comes about once ask has been given no targets.
	closed() bool
}

// arrival is work for one version, from one lane, that a source has offered. The slot calls either admit or decline.
type arrival interface {
	version() int
	// admit returns the jobs that the target has room for, and gives the rest back.
	admit(target *Target) []*job
	decline()
	// more waits for further jobs, of about so many rows, to join those that were admitted. It returns false if it is no use to try again.
	more(target *Target, forming []*job, rows int, wait time.Duration) ([]*job, bool)
	// following returns a further batch of about so many rows while the last one runs. It returns none once ended has closed, or if the source has other work.
	following(target *Target, rows int, ended <-chan struct{}) []*job
}

// slot is the dispatcher of one instance of the model: the goroutine that calls the handler with that index in
// each target. It serves one arrival at a time, and refuses others meanwhile, so that work never waits here
// while another replica is free. A handler that holds many jobs returns at once, which frees the slot for more.
//
// The slot also has work of its own, which no other could take: the requests of its open sequences, and the jobs that it has deferred.
type slot struct {
	worker    *Worker
	index     int
	source    source
	sequences sequences
	// deferred is sorted by when each is due.
	deferred []deferredJob
	// fixedRoom stands for the handler's while its runs overlap, since it cannot be asked then. Otherwise it is 0.
	fixedRoom int

	// busy is set by whoever gives the slot something to do, and cleared by the slot when that is done.
	// Only the source that has set it may send to arrivals, so that send never blocks.
	busy     atomic.Bool
	arrivals chan arrival
	// looking is set while the slot has no work, until the direct lane has woken it for some.
	looking atomic.Bool
	// away is set while the slot is not expected to want more work soon.
	away atomic.Bool
	// wants is how many rows in a line the slot waits for while it has a run, and otherwise 0.
	wants atomic.Int64
	// wake tells an idle slot to look again at its targets, its room and its own work.
	wake signal
	// jobEnded tells a busy slot that a handler with many jobs may have room again.
	jobEnded signal
}

// signal says that something has changed. Notices that nobody has received yet count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newSlot(w *Worker, index int) *slot {
	s := &slot{worker: w, index: index, arrivals: make(chan arrival, 1), wake: newSignal(), jobEnded: newSignal()}
	s.source = &directSource{slot: s, queue: &queueSource{slot: s, joining: make(chan *feed)}}
	s.sequences = sequences{slot: s, open: map[uint64]*sequence{}}
	return s
}

// offer reports whether the slot has accepted an arrival. It never blocks.
func (s *slot) offer(next arrival) bool {
	accepted := s.busy.CompareAndSwap(false, true)
	if accepted {
		s.arrivals <- next
	}
	return accepted
}

// run returns when the worker is stopping, and the slot has nothing left and can get nothing more.
func (s *slot) run() {
	for {
		if s.busy.Load() {
			s.serve(<-s.arrivals)
			continue
		}
		ownWork := s.sequences.waiting() || s.mayRunDeferred()
		retry := s.source.ask(s.worker.served(), !ownWork)
		if s.worker.pulling.Err() != nil {
			s.sequences.drain()
			if s.source.closed() && s.sequences.empty() && len(s.deferred) == 0 {
				return
			}
		}
		if ownWork {
			s.doOwnWork()
		} else {
			s.idle(retry)
		}
	}
}

func (s *slot) idle(limit time.Duration) {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case next := <-s.arrivals:
		s.serve(next)
	case <-s.wake:
	case <-timeout:
	}
}

// serve follows each arrival with one request of a sequence, so that neither the queue nor open sequences starve.
func (s *slot) serve(next arrival) {
	s.dispatch(next)
	s.sequences.runNext()
	s.runOverdue()
	s.busy.Store(false)
}

// doOwnWork is called when the source has just been asked, and does nothing if that has brought work.
func (s *slot) doOwnWork() {
	wasBusy := s.busy.Swap(true)
	if wasBusy {
		return
	}
	s.sequences.runNext()
	if s.mayRunDeferred() {
		s.runDeferred(0)
	}
	s.busy.Store(false)
}

// demand says how many rows a source should get for a target from a lane, and
// notes that the target wants them. If it is resting, rest is how soon to ask again.
func (s *slot) demand(target *Target, lane infer.Lane) (rows int, rest time.Duration) {
	probing, rest := s.worker.consultBreaker(target, lane)
	if rest > 0 {
		return 0, rest
	}
	rows = s.room(target, lane)
	if rows == 0 && target.Pooled {
		return 0, stallPoll
	}
	if rows > 0 {
		target.stats(lane).lastDemand.Store(time.Now().UnixNano())
	}
	if probing {
		return min(rows, 1), 0
	}
	if l := target.line.Load(); l != nil && lane == infer.Live && target.Version.Runtime == spec.RuntimeEngine {
		// An engine's requests are long, and their conversations stay where they begin. So replicas share a burst in small parts.
		const parts = 16
		return min(rows, 1+int(l.queued.Load())/parts), 0
	}
	return rows, 0
}

// room says how many rows the slot could start on now.
func (s *slot) room(target *Target, lane infer.Lane) int {
	if s.fixedRoom > 0 {
		return s.fixedRoom
	}
	room := target.Handlers[s.index].Room(lane)
	switch {
	case lane == infer.Tasks && s.worker.finishing.Load() >= maxFinishing:
		return 0
	case target.Version.KeepsState():
		return min(room, max(target.Version.Sequence.MaxOpen-len(s.sequences.open), 0))
	default:
		return room
	}
}

// dispatch turns an arrival into jobs, and starts them in the way that suits the target.
func (s *slot) dispatch(next arrival) {
	number := next.version()
	target := s.worker.acquire(s.index, func(t *Target, standby bool) bool { return !standby && t.Version.Number == number })
	if target == nil {
		next.decline()
		return
	}
	defer target.users.Done()
	jobs := next.admit(target)
	switch {
	case len(jobs) == 0:
	case target.Version.KeepsState():
		s.route(target, jobs, s.sequences.begin)
	case target.countsJobs() && len(jobs) > countMessages(jobs):
		s.route(target, jobs, s.handleAsRoomAllows)
	default:
		jobs = s.fill(next, target, jobs)
		if s.mayOverlap(target, jobs) {
			s.overlap(next, target, jobs)
		} else {
			s.route(target, jobs, s.handle)
		}
	}
}

// handleAsRoomAllows is for jobs that came in bundles. A bundle cannot be given back in part, so it may bring more
// than a handler has room for. Tasks never come in bundles, and must never wait here: their room may take hours to come.
func (s *slot) handleAsRoomAllows(target *Target, jobs []*job) {
	waiting := &s.worker.Gauges.BatchWaiting
	for len(jobs) > 0 {
		if room := min(target.Handlers[s.index].Room(infer.Live), len(jobs)); room > 0 {
			s.handle(target, jobs[:room])
			jobs = jobs[room:]
			continue
		}
		waiting.Add(int64(len(jobs)))
		<-s.jobEnded
		waiting.Add(-int64(len(jobs)))
	}
}

// fill adds jobs to a batch until it is full or the model's max_wait has passed.
func (s *slot) fill(from arrival, target *Target, jobs []*job) []*job {
	if target.Batch == nil || target.Batch.MaxWait == 0 || jobs[0].alone {
		return jobs
	}
	probing, _ := s.worker.consultBreaker(target, jobs[0].Lane)
	until, waiting := time.Now().Add(target.Batch.MaxWait), &s.worker.Gauges.BatchWaiting
	for again := !probing; again; {
		rows := countRows(jobs)
		wait, free := time.Until(until), target.Batch.MaxRows-rows
		// Room is judged by requests: the next message may hold one, even if the last was a bundle.
		if wait <= 0 || free < max(rows/len(jobs), 1) || s.worker.work.Err() != nil {
			break
		}
		var more []*job
		waiting.Add(int64(len(jobs)))
		more, again = from.more(target, jobs, free, wait)
		waiting.Add(-int64(len(jobs)))
		jobs = append(jobs, more...)
	}
	return jobs
}
