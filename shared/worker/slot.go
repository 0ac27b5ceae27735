package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/queue"
)

// liveStreak is how many live turns in a row may pass before tasks are asked first.
const liveStreak = 8

// feed is one slot's link to one version's consumer in one lane.
type feed struct {
	lane    infer.Lane
	version int
	puller  *queue.Puller
	// rowsEach is the mean size of the latest messages. It keeps a pull to about one batch.
	rowsEach int
	// lastTurn orders the feeds of a lane, so that versions take turns.
	lastTurn int
	open     bool // guarded by the slot's mu
}

// arrival is what a pull brought.
type arrival struct {
	feed       *feed
	deliveries []*queue.Delivery
}

// slot runs one batch at a time. While it is free it keeps a pull open on every
// feed. The first to deliver wins, and whatever arrives while it is busy goes back.
type slot struct {
	worker    *Worker
	index     int
	feeds     []*feed
	sequences sequences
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
			s.setBusy(false)
			continue
		}
		targets := s.worker.served()
		s.matchFeeds(targets)
		stopping := s.worker.pulling.Done()
		if s.worker.pulling.Err() != nil {
			if s.sequences.drain() && len(s.feeds) == 0 {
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
		case !s.sequences.waiting():
			select {
			case <-s.wake:
			case <-rested:
			case <-stopping:
			}
		case s.becomeBusy():
			s.sequences.takeTurn()
			s.setBusy(false)
		}
	}
}

// matchFeeds adds feeds for new versions, and drops those of old ones once their pulls have ended.
func (s *slot) matchFeeds(targets []*Target) {
	s.feeds = slices.DeleteFunc(s.feeds, func(f *feed) bool {
		if s.target(targets, f) != nil || s.inUse(f) {
			return false
		}
		f.puller.Close()
		return true
	})
	for _, target := range targets {
		number := target.Version.Number
		if s.index >= len(target.Handlers) || slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.version == number }) {
			continue
		}
		for _, lane := range queue.Lanes() {
			f := &feed{lane: lane, version: number, rowsEach: 1}
			ended := func(deliveries []*queue.Delivery) { s.pullEnded(f, deliveries) }
			var err error
			if f.puller, err = queue.NewPuller(s.worker.Conn, queue.LaneSource(lane, target.Version), ended, s.worker.RestoreQueues); err != nil {
				s.worker.Log.Error("cannot take work", "error", err) // Only a closed connection refuses a subscription.
				continue
			}
			s.feeds = append(s.feeds, f)
		}
	}
}

func (s *slot) target(targets []*Target, f *feed) *Target {
	for _, target := range targets {
		if target.Version.Number == f.version && s.index < len(target.Handlers) {
			return target
		}
	}
	return nil
}

// pull opens a waiting pull on each feed that has none. An open pull means an empty
// queue, so only the others compete: each but the last is polled first, in order of
// urgency. It returns how soon a resting target may be tried again, or 0.
func (s *slot) pull(targets []*Target) (rest time.Duration) {
	slices.SortFunc(s.feeds, s.byUrgency)
	var previous *feed
	var previousSize int
	for _, f := range s.feeds {
		target := s.target(targets, f)
		if target == nil || s.inUse(f) {
			continue
		}
		probing, remaining := target.breaker.state()
		if remaining > 0 {
			if rest == 0 || remaining < rest {
				rest = remaining
			}
			continue
		}
		room := s.room(target, f.lane)
		if room == 0 {
			continue
		}
		if previous != nil && s.poll(previous, previousSize) {
			return 0
		}
		if previous, previousSize = f, max(room/f.rowsEach, 1); probing {
			previousSize = 1
		}
	}
	switch {
	case previous == nil:
	case s.sequences.waiting():
		s.poll(previous, previousSize)
	default:
		s.open(previous, queue.Await(previousSize))
	}
	return rest
}

// poll reports whether the slot has work now. If not, it leaves a waiting pull open on the feed.
func (s *slot) poll(f *feed, size int) bool {
	if s.exchange(f, queue.Poll(size)); s.hasArrival() {
		return true
	}
	s.open(f, queue.Await(size))
	return false
}

func (s *slot) room(target *Target, lane infer.Lane) int {
	room := target.Handlers[s.index].Room(lane)
	switch {
	case lane == infer.Tasks && s.worker.finishing.Load() >= maxFinishing:
		return 0
	case target.Version.KeepsState():
		return min(room, max(s.sequences.room(target), 0))
	default:
		return room
	}
}

func (s *slot) byUrgency(a, b *feed) int {
	if a.lane == b.lane {
		return a.lastTurn - b.lastTurn
	}
	if tasksFirst := s.liveTurns >= liveStreak; (a.lane == infer.Tasks) == tasksFirst {
		return -1
	}
	return 1
}

func (s *slot) open(f *feed, pull queue.Pull) {
	s.mu.Lock()
	f.open = true
	s.mu.Unlock()
	f.puller.Open(pull)
}

// exchange sends a pull and waits for its end.
func (s *slot) exchange(f *feed, pull queue.Pull) {
	for s.open(f, pull); s.isOpen(f); {
		<-s.wake
	}
	s.wakeUp() // The loop above may have used up a signal that was meant for run.
}

func (s *slot) pullEnded(f *feed, deliveries []*queue.Delivery) {
	s.mu.Lock()
	f.open = false
	accepted := len(deliveries) > 0 && (!s.busy || s.filling == f)
	if accepted {
		s.busy, s.arrived = true, arrival{f, deliveries}
	}
	s.mu.Unlock()
	if !accepted {
		handBack(deliveries)
	}
	s.wakeUp()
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
	room := min(s.room(target, f.lane), len(next.deliveries))
	handBack(next.deliveries[room:])
	jobs := s.worker.admit(f.lane, target, next.deliveries[:room], nil)

	s.turn++
	f.lastTurn = s.turn
	if s.liveTurns++; f.lane == infer.Tasks {
		s.liveTurns = 0
	}
	if len(jobs) == 0 {
		return
	}
	if target.Version.KeepsState() {
		for _, j := range jobs {
			s.sequences.begin(target, j)
		}
		return
	}
	if target.Batch != nil {
		f.rowsEach = max(countRows(jobs)/room, 1)
		if f.lane == infer.Tasks && len(jobs) < room { // The others went back, so pull at most twice as many as ran.
			f.rowsEach = max(countRows(jobs)/len(jobs), target.Batch.MaxRows/(2*len(jobs)), 1)
		}
		jobs = s.fill(f, target, jobs)
	}
	s.handle(target, jobs)
}

// fill waits for more requests, if the model asks for that, until the batch is full.
func (s *slot) fill(f *feed, target *Target, jobs []*job) []*job {
	if probing, _ := target.breaker.state(); target.Batch.MaxWait == 0 || jobs[0].alone || probing {
		return jobs
	}
	s.setFilling(f)
	defer s.setFilling(nil)
	waiting := &s.worker.Gauges.BatchWaiting
	for until := time.Now().Add(target.Batch.MaxWait); ; {
		wait, room := time.Until(until), (target.Batch.MaxRows-countRows(jobs))/f.rowsEach
		if wait <= 0 || room <= 0 || s.worker.work.Err() != nil {
			break
		}
		waiting.Add(int64(len(jobs)))
		s.exchange(f, queue.AwaitFor(room, wait))
		waiting.Add(-int64(len(jobs)))
		deliveries := s.take().deliveries
		more := s.worker.admit(f.lane, target, deliveries, jobs)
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

func (s *slot) isOpen(f *feed) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.open
}

// inUse reports whether a feed has a pull open, or one whose arrival is yet to be taken.
func (s *slot) inUse(f *feed) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.open || s.arrived.feed == f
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
