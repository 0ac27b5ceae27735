package flow

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	defaultMaxRequests = 256
	defaultMaxBytes    = 256 << 20
	// maxSharedBytes bounds a replica's ensembles together, except those that have a bound of their own.
	maxSharedBytes = 1 << 30
	// maxPull leaves a part of every burst to other replicas.
	maxPull = 64
)

// admission bounds the requests in progress. Their tensors grow after they are admitted,
// so each is charged what recent ones came to. The rest wait in the queue, still small.
type admission struct {
	limits spec.Admit
	guess  func() int64
	shared *Memory

	mu              sync.Mutex // guards the rest, and the tickets
	requests, bytes int64
	// expected is the recent peak of one request's bytes, and 0 before the first.
	expected int64
}

// Memory counts the bytes of the requests in progress, across ensembles.
type Memory struct{ bytes atomic.Int64 }

// ticket is one admitted request's account.
type ticket struct {
	admission   *admission
	bytes, peak int64
}

func newAdmission(limits spec.Admit, guess func() int64, shared *Memory) *admission {
	if limits.MaxBytes != 0 {
		shared = nil
	}
	limits.MaxRequests, limits.MaxBytes = cmp.Or(limits.MaxRequests, defaultMaxRequests), cmp.Or(limits.MaxBytes, defaultMaxBytes)
	return &admission{limits: limits, guess: guess, shared: shared}
}

// room is at least 1 while nothing is in progress, so that a request above the bound still runs, alone.
func (a *admission) room() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.expected == 0 {
		a.expected = a.guess()
	}
	each := max(a.expected, 1)
	room := min(a.limits.MaxRequests-a.requests, (a.limits.MaxBytes-max(a.bytes, a.requests*each))/each, maxPull)
	if a.shared != nil {
		room = min(room, (maxSharedBytes-a.shared.bytes.Load())/each)
	}
	if a.requests == 0 {
		return int(max(room, 1))
	}
	return int(max(room, 0))
}

func (a *admission) admit(bytes int) *ticket {
	a.mu.Lock()
	a.requests++
	a.mu.Unlock()
	t := &ticket{admission: a}
	t.charge(bytes)
	return t
}

// charge records a change in the request's bytes.
func (t *ticket) charge(change int) {
	if change == 0 {
		return
	}
	a := t.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	t.bytes += int64(change)
	t.peak = max(t.peak, t.bytes)
	a.add(int64(change))
	a.expected = max(a.expected, t.peak)
}

func (a *admission) add(bytes int64) {
	a.bytes += bytes
	if a.shared != nil {
		a.shared.bytes.Add(bytes)
	}
}

func (t *ticket) leave() {
	a := t.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests--
	a.add(-t.bytes)
	// One large request is soon forgotten.
	a.expected -= (a.expected - min(t.peak, a.expected)) / 16
}
