package worker

import (
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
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
		if s.index >= len(target.Handlers) {
			continue
		}
		for _, lane := range queue.Lanes() {
			// A version that was away for a moment, as from its GPU, may have lost one feed and kept the other.
			if slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.version == number && f.lane == lane }) {
				continue
			}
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
		probing, remaining := s.worker.consultBreaker(target, f.lane)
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
		target.appetite.of(f.lane).Store(time.Now().UnixNano())
		if previous != nil && s.poll(previous, previousSize) {
			return 0
		}
		if previous, previousSize = f, max(room/f.rowsEach, 1); probing {
			previousSize = 1
		}
	}
	switch {
	case previous == nil:
	case s.hasOwnWork():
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

// countTurn lets suspects, which run one by one, alternate with live work.
// With a whole streak after each, a lost batch would take many times as long.
func (s *slot) countTurn(f *feed, suspect bool) {
	s.turn++
	f.lastTurn = s.turn
	switch {
	case f.lane == infer.Live:
		s.liveTurns++
	case suspect:
		s.liveTurns = liveStreak - 1
	default:
		s.liveTurns = 0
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
