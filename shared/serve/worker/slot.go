package worker

import (
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

// slot runs one batch at a time. While it is free it keeps a pull open on every
// feed. The first to deliver wins, and whatever arrives while it is busy goes back.
type slot struct {
	worker    *Worker
	index     int
	feeds     []*feed
	sequences sequences
	// deferred is sorted by when each is due.
	deferred  []deferredJob
	turn      int
	liveTurns int
	wake      chan struct{}

	mu      sync.Mutex // guards the rest
	busy    bool
	filling *feed
	arrived arrival
}

func newSlot(w *Worker, index int) *slot {
	s := &slot{worker: w, index: index, wake: make(chan struct{}, 1)}
	s.sequences = sequences{slot: s, open: map[uint64]*sequence{}}
	return s
}

func (s *slot) run() {
	for {
		if next := s.take(); next.feed != nil {
			s.work(next)
			s.sequences.takeTurn() // Open sequences and the queue alternate, so that neither starves.
			s.runOverdue()
			s.setBusy(false)
			continue
		}
		targets := s.worker.served()
		s.matchFeeds(targets)
		stopping := s.worker.pulling.Done()
		if s.worker.pulling.Err() != nil {
			if s.sequences.drain() && len(s.feeds) == 0 && len(s.deferred) == 0 {
				return
			}
			stopping = nil // Open pulls must end by themselves.
		}
		var rested <-chan time.Time
		if rest := s.pull(targets); rest > 0 {
			rested = time.After(rest)
		}
		switch {
		case s.hasArrival():
		case !s.hasOwnWork():
			select {
			case <-s.wake:
			case <-rested:
			case <-stopping:
			}
		case s.becomeBusy():
			s.sequences.takeTurn()
			if s.mayRunDeferred() {
				s.runDeferred(0)
			}
			s.setBusy(false)
		}
	}
}

// work turns deliveries into jobs and hands them over.
func (s *slot) work(next arrival) {
	f := next.feed
	target := s.worker.acquire(f.version, s.index)
	if target == nil {
		handBack(next.deliveries)
		return
	}
	defer target.users.Done()
	room := s.room(target, f.lane)
	taken := min(room, len(next.deliveries))
	handBack(next.deliveries[taken:])
	jobs := s.worker.admit(f.lane, target, next.deliveries[:taken], nil, room)

	s.countTurn(f, target.Batch != nil && len(jobs) == 1 && jobs[0].alone)
	if len(jobs) == 0 {
		return
	}
	if target.Version.KeepsState() {
		s.route(target, jobs, s.sequences.beginAll)
		return
	}
	if target.Admits > 0 {
		messages := countMessages(jobs)
		if f.rowsEach = len(jobs) / messages; len(jobs) > messages {
			s.handleInTurn(target, jobs)
			return
		}
	}
	if target.Batch != nil {
		f.rowsEach = max(countRows(jobs)/countMessages(jobs), 1)
		if f.lane == infer.Tasks && len(jobs) < taken { // The others went back, so pull at most twice as many as ran.
			f.rowsEach = max(countRows(jobs)/len(jobs), target.Batch.MaxRows/(2*len(jobs)), 1)
		}
		jobs = s.fill(f, target, jobs)
	}
	s.route(target, jobs, s.handle)
}

// handleInTurn gives live jobs to a handler that bounds them as it has room, since shared
// messages may bring more. Tasks must never wait here: their room may take hours to come.
func (s *slot) handleInTurn(target *Target, jobs []*job) {
	defer s.wakeUp() // The loop may use up a signal that was meant for run.
	waiting := &s.worker.Gauges.BatchWaiting
	for len(jobs) > 0 {
		if room := min(target.Handlers[s.index].Room(infer.Live), len(jobs)); room > 0 {
			s.handle(target, jobs[:room])
			jobs = jobs[room:]
			continue
		}
		waiting.Add(int64(len(jobs)))
		<-s.wake
		waiting.Add(-int64(len(jobs)))
	}
}

// fill waits for more requests, if the model asks for that, until the batch is full.
func (s *slot) fill(f *feed, target *Target, jobs []*job) []*job {
	probing, _ := s.worker.consultBreaker(target, f.lane)
	if target.Batch.MaxWait == 0 || jobs[0].alone || probing {
		return jobs
	}
	s.setFilling(f)
	defer s.setFilling(nil)
	waiting := &s.worker.Gauges.BatchWaiting
	for until := time.Now().Add(target.Batch.MaxWait); ; {
		rows := countRows(jobs)
		wait, free := time.Until(until), target.Batch.MaxRows-rows
		// Room is judged by requests: the next message may hold one, even if the last was shared.
		if wait <= 0 || free < max(rows/len(jobs), 1) || s.worker.work.Err() != nil {
			break
		}
		waiting.Add(int64(len(jobs)))
		s.exchange(f, queue.AwaitFor(max(free/f.rowsEach, 1), wait))
		waiting.Add(-int64(len(jobs)))
		deliveries := s.take().deliveries
		more := s.worker.admit(f.lane, target, deliveries, jobs, free)
		if len(more) == 0 && len(deliveries) > 0 {
			break // They may have been handed back, and would only come again.
		}
		jobs = append(jobs, more...)
	}
	return jobs
}

func (s *slot) take() arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.arrived
	s.arrived = arrival{}
	return next
}

func (s *slot) hasArrival() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.arrived.feed != nil
}

// becomeBusy fails if a pull has just brought work.
func (s *slot) becomeBusy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.busy
	s.busy = true
	return !was
}

func (s *slot) setBusy(busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy = busy
}

func (s *slot) setFilling(f *feed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filling = f
}

func (s *slot) wakeUp() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func handBack(deliveries []*queue.Delivery) {
	for _, delivery := range deliveries {
		delivery.HandBack()
	}
}
