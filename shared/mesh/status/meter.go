package status

import (
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Meter keeps one process's tallies of one model.
type Meter struct {
	mu       sync.Mutex // guards the rest
	versions map[int]*Tally
	// taken of the places have been in use since the time in accrued.
	places, taken int
	accrued       time.Duration
}

var processStart = time.Now()

// Arrived counts a live request that a caller has.
func (m *Meter) Arrived(version int) { m.count(version, func(t *Tally) { t.Arrived++ }) }

// Answered counts the end of a live request, where failure is nil for a success.
func (m *Meter) Answered(version int, failure *infer.Error, arrived, now time.Time) {
	took := now.Sub(arrived).Seconds()
	m.count(version, func(t *Tally) {
		t.Live, t.Last = increase(t.Live, outcome(failure), 1), now
		t.Request.observe(Seconds, took)
		if failure != nil {
			t.Failed.observe(Seconds, took)
		}
	})
}

// Cached counts a live request for a version with a cache.
func (m *Meter) Cached(version int, result infer.CacheResult) {
	m.count(version, func(t *Tally) {
		if result == infer.Hit {
			t.CacheHits++
		} else {
			t.CacheMisses++
		}
	})
}

// Waited counts a job that reaches its handler.
func (m *Meter) Waited(version int, wait time.Duration) {
	m.count(version, func(t *Tally) { t.QueueWait.observe(Seconds, max(wait, 0).Seconds()) })
}

// Handled counts a job that its handler has ended.
func (m *Meter) Handled(version int, lane infer.Lane, failure *infer.Error, began, now time.Time) {
	m.count(version, func(t *Tally) {
		t.Handled++
		t.HandledTime += now.Sub(began).Seconds()
		if lane == infer.Tasks {
			t.Tasks, t.Last = increase(t.Tasks, outcome(failure), 1), now
		}
	})
}

// Ran counts one run of the model.
func (m *Meter) Ran(version, rows int, took time.Duration) {
	m.count(version, func(t *Tally) {
		t.Compute.observe(Seconds, took.Seconds())
		t.BatchRows.observe(Rows, float64(rows))
	})
}

// SetPlaces says how much the replica can work on at once: its instances, or the requests that an ensemble admits.
func (m *Meter) SetPlaces(places int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accrue()
	m.places = places
}

// Occupy takes places, or with a negative count frees them.
func (m *Meter) Occupy(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accrue()
	m.taken += count
}

// accrue brings the times up to date, so that work which takes hours shows while it runs.
func (m *Meter) accrue() {
	now := time.Since(processStart) // It reads one clock, where time.Now reads two.
	if m.places > 0 {
		t, elapsed := m.tally(0), (now - m.accrued).Seconds()
		t.BusyTime += elapsed * float64(min(m.taken, m.places))
		t.OpenTime += elapsed * float64(m.places)
	}
	m.accrued = now
}

func (m *Meter) count(version int, change func(*Tally)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.tally(version))
}

func (m *Meter) tally(version int) *Tally {
	t := m.versions[version]
	if t == nil {
		if m.versions == nil {
			m.versions = map[int]*Tally{}
		}
		t = &Tally{}
		m.versions[version] = t
	}
	return t
}

func (m *Meter) appendTallies(tallies []*keyedTally, model string) (_ []*keyedTally, places int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accrue()
	for version, tally := range m.versions {
		copied := &keyedTally{Key: Key{Model: model, Version: version}}
		copied.Add(*tally)
		tallies = append(tallies, copied)
	}
	return tallies, m.places
}

func outcome(failure *infer.Error) infer.Code {
	if failure == nil {
		return OK
	}
	if failure.Code == infer.Superseded {
		return infer.Cancelled // Nothing has failed: the ensemble calls again.
	}
	return failure.Code
}
