package flow

import (
	"cmp"
	"sync"

	"github.com/jetinfer/jetinfer/shared/spec"
)

const (
	defaultMaxRequests = 256
	defaultMaxBytes    = 256 << 20
	// maxPull leaves a part of every burst to other replicas.
	maxPull = 64
)

// admission bounds the requests in progress. Their tensors grow after they are admitted,
// so each is charged what recent ones came to. The rest wait in the queue, still small.
type admission struct {
	limits spec.Admit
	guess  func() int64

	mu              sync.Mutex // guards the rest, and the tickets
	requests, bytes int64
	// expected is the recent peak of one request's bytes, and 0 before the first.
	expected int64
}

// ticket is one admitted request's account.
type ticket struct {
	admission  *admission
	held, peak int64
}

func newAdmission(limits spec.Admit, guess func() int64) *admission {
	limits.MaxRequests, limits.MaxBytes = cmp.Or(limits.MaxRequests, defaultMaxRequests), cmp.Or(limits.MaxBytes, defaultMaxBytes)
	return &admission{limits: limits, guess: guess}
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
	t.hold(bytes)
	return t
}

// hold records a change in the request's bytes.
func (t *ticket) hold(change int) {
	if change == 0 {
		return
	}
	a := t.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	t.held += int64(change)
	t.peak = max(t.peak, t.held)
	a.bytes += int64(change)
	a.expected = max(a.expected, t.peak)
}

func (t *ticket) leave() {
	a := t.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests--
	a.bytes -= t.held
	// One large request is soon forgotten.
	a.expected -= (a.expected - min(t.peak, a.expected)) / 16
}
