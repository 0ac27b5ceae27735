package worker

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// tripAfter is how many failures in a row make a replica look for another to take its work.
	tripAfter = 5
	// outageAfter is how many mean that the model may be failing for a reason that no request has. A few bad tasks do not reach it.
	outageAfter = 50
	firstRest   = 100 * time.Millisecond
	maxRest     = 5 * time.Second
	// askInterval is how often a tripped breaker asks for stand-ins, and offerLife how long an answer holds. That
	// is longer than a pull, so an idle replica, which asks between pulls, always has an answer at hand.
	askInterval = 250 * time.Millisecond
	offerLife   = 1500 * time.Millisecond
)

// breaker keeps a replica that fails everything from draining the queue into errors.
//
// Failures alone do not show that, since a caller may send many bad inputs in a row. But all replicas take from the
// same queue, so bad inputs fail on all of them. A breaker that has tripped therefore asks the others, and rests only
// while one offers to stand in: one whose own breaker has not tripped, and which is taking work from the lane.
// It then allows one request after each rest, until one succeeds. With no such offer the replica works on as usual.
type breaker struct {
	mu          sync.Mutex // guards the rest
	failures    int
	lastSuccess time.Time
	// cause is the code of a failure that no rest has followed yet, if there is one.
	cause  infer.Code
	rest   time.Duration
	until  time.Time
	asked  time.Time
	offers map[string]offer
}

// offer is what one other replica has last said.
type offer struct {
	lanes   []infer.Lane
	expires time.Time
}

func (b *breaker) record(failure *infer.Error, log *slog.Logger) {
	if failure != nil && (failure.Code.BadRequest() || failure.Code == infer.DeadlineExceeded || failure.Code == infer.SequenceLost) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure == nil {
		if b.rest > 0 {
			log.Info("the model works again")
		}
		b.failures, b.lastSuccess, b.cause, b.rest, b.until = 0, time.Now(), "", 0, time.Time{}
		return
	}
	b.failures++
	if b.failures == tripAfter {
		log.Warn("the model has failed several requests in a row", "failures", b.failures, "code", failure.Code) // The message may quote an input.
	}
	if b.failures >= tripAfter && !time.Now().Before(b.until) {
		b.cause = failure.Code
	}
}

func (b *breaker) tripped() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures >= tripAfter
}

// outage returns the time of the last success if very many failures have followed it, and otherwise zero.
func (b *breaker) outage() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.failures < outageAfter:
		return time.Time{}
	case b.lastSuccess.IsZero():
		return time.Unix(0, 0) // It has never worked here.
	default:
		return b.lastSuccess
	}
}

// shouldAsk reports whether it is time to ask for stand-ins, and counts on the caller to do so.
func (b *breaker) shouldAsk() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < tripAfter || time.Since(b.asked) < askInterval {
		return false
	}
	b.asked = time.Now()
	return true
}

// hear takes another replica's offer to stand in on the lanes, in place of its last.
func (b *breaker) hear(replica string, lanes []infer.Lane) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(b.offers, func(_ string, o offer) bool { return !now.Before(o.expires) })
	if b.offers == nil {
		b.offers = map[string]offer{}
	}
	b.offers[replica] = offer{lanes, now.Add(offerLife)}
}

// state says whether the replica takes only one request at a time from the lane, and
// how long it must first wait before it looks again. It begins a rest if one is due.
func (b *breaker) state(lane infer.Lane, log *slog.Logger) (probing bool, wait time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < tripAfter || !b.hasStandIn(lane) {
		return false, 0
	}
	if b.cause != "" {
		b.rest = min(max(2*b.rest, firstRest), maxRest)
		log.Warn("the model fails every request here, but not on another replica; pausing before the next", "failures", b.failures, "pause", b.rest, "code", b.cause)
		b.cause, b.until = "", time.Now().Add(b.rest)
	}
	return true, max(min(time.Until(b.until), askInterval), 0)
}

// hasStandIn is called with mu held.
func (b *breaker) hasStandIn(lane infer.Lane) bool {
	for _, o := range b.offers {
		if time.Now().Before(o.expires) && slices.Contains(o.lanes, lane) {
			return true
		}
	}
	return false
}
