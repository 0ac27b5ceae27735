package worker

import (
	"log/slog"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/infer"
)

const (
	// tripAfter is how many failures in a row mean that the replica, not the requests, is at fault.
	tripAfter = 5
	firstRest = 100 * time.Millisecond
	maxRest   = 5 * time.Second
)

// breaker keeps a replica that fails everything from draining the queue into
// errors. Once tripped, it allows one request after each rest, until one succeeds.
type breaker struct {
	mu       sync.Mutex // guards the rest
	failures int
	rest     time.Duration
	until    time.Time
}

func (b *breaker) record(failure *infer.Error, log *slog.Logger) {
	if failure != nil && (failure.Code.BadRequest() || failure.Code == infer.DeadlineExceeded || failure.Code == infer.SequenceLost) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure == nil {
		if b.failures >= tripAfter {
			log.Info("the model works again")
		}
		b.failures, b.rest, b.until = 0, 0, time.Time{}
		return
	}
	if b.failures++; b.failures < tripAfter || time.Now().Before(b.until) {
		return
	}
	b.rest = min(max(2*b.rest, firstRest), maxRest)
	b.until = time.Now().Add(b.rest)
	log.Warn("the model fails every request; pausing before the next", "failures", b.failures, "pause", b.rest, "code", failure.Code) // The message may quote an input.
}

// state says whether the breaker has tripped, and how much of its rest remains.
func (b *breaker) state() (tripped bool, remaining time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < tripAfter {
		return false, 0
	}
	return true, time.Until(b.until)
}
