package batch

import (
	"sync"
	"time"
)

// generationRuns is how many runs a History remembers at least. It forgets those before twice as many,
// so that one slow run, such as the first, does not set the standard for ever.
const generationRuns = 1000

// History is how long a version's recent successful runs took. Its instances may share one.
type History struct {
	mu                sync.Mutex // guards the rest
	current, previous generation
}

type generation struct {
	runs, mostRows int
	longest        time.Duration
}

func (h *History) record(rows int, took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current.runs == generationRuns {
		h.previous, h.current = h.current, generation{}
	}
	h.current = generation{runs: h.current.runs + 1, mostRows: max(h.current.mostRows, rows), longest: max(h.current.longest, took)}
}

// extremes returns the longest run, and the most rows that any had. Before the first run, both are 0.
func (h *History) extremes() (longest time.Duration, mostRows int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.current.longest, h.previous.longest), max(h.current.mostRows, h.previous.mostRows)
}

// stopwatch times one run, without the wait for an instance that is being replaced.
type stopwatch struct {
	began time.Time
	// alarm is nil for a run that may take any time. Otherwise it goes off after allowed.
	alarm   *time.Timer
	allowed time.Duration
}

// awaitLoad stops the watch, and returns what starts it from zero.
func (s *stopwatch) awaitLoad() (loaded func()) {
	armed := s.alarm != nil && s.alarm.Stop()
	return func() {
		s.began = time.Now()
		if armed {
			s.alarm.Reset(s.allowed)
		}
	}
}
