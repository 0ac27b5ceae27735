package worker

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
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
	// A replica that has not asked for work within this long, nor within twice its usual run, cannot stand in for
	// another: it may be busy for hours. Tasks have no deadline, so they wait longer rather than fail on a broken replica.
	liveAbsence = 5 * time.Second
	taskAbsence = 30 * time.Second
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
	lastFailure infer.Code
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

func (b *breaker) record(failure *infer.Error, now time.Time, log *slog.Logger) {
	if failure != nil && (failure.Code.BadRequest() || failure.Code == infer.DeadlineExceeded || failure.Code == infer.Cancelled || failure.Code == infer.SequenceLost) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure == nil {
		if b.rest > 0 {
			log.Info("the model works again")
		}
		b.failures, b.lastSuccess, b.cause, b.rest, b.until = 0, now, "", 0, time.Time{}
		return
	}
	b.failures, b.lastFailure = b.failures+1, failure.Code
	if b.failures == tripAfter {
		log.Warn("the model has failed several requests in a row", "failures", b.failures, "code", failure.Code) // The message may quote an input.
	}
	if b.failures >= tripAfter && !now.Before(b.until) {
		b.cause = failure.Code
	}
}

func (b *breaker) tripped() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures >= tripAfter
}

// Failing implements status.RunWatcher. Loading cannot show that a model works, since no valid input may be known.
func (t *Target) Failing() status.Streak {
	b := &t.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < tripAfter && !b.lastSuccess.IsZero() {
		return status.Streak{}
	}
	return status.Streak{Runs: b.failures, Code: b.lastFailure}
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

// standsInOn returns the lanes from which the target can be expected to take more work soon.
func (t *Target) standsInOn() (lanes []infer.Lane) {
	absence := func(lane infer.Lane) time.Duration { return time.Since(time.Unix(0, t.stats(lane).lastDemand.Load())) }
	liveRun, taskRun := t.live.usualRun(), t.tasks.usualRun()
	if absence(infer.Live) < max(liveAbsence, 2*liveRun) {
		lanes = append(lanes, infer.Live)
	}
	if absence(infer.Tasks) < max(taskAbsence, 2*liveRun, 2*taskRun) {
		lanes = append(lanes, infer.Tasks)
	}
	return lanes
}

// consultBreaker is breaker.state, with the asking that this depends on. It never waits for an answer.
func (w *Worker) consultBreaker(target *Target, lane infer.Lane) (probing bool, wait time.Duration) {
	due := target.breaker.shouldAsk()
	if due {
		w.sendStandIn(wire.StandInSubject(w.Model), wire.StandIn{Version: target.Version.Number, Failing: true})
	}
	return target.breaker.state(lane, w.Log)
}

func (w *Worker) sendStandIn(subject string, word wire.StandIn) {
	body, _ := json.Marshal(word)                          // It always encodes.
	_ = w.Conn.NATS.PublishRequest(subject, w.inbox, body) // The question is repeated.
}

// receiveStandIn takes a call for a stand-in as word that its sender is none, so that two failing replicas do not rest for each other.
func (w *Worker) receiveStandIn(msg *nats.Msg) {
	var word wire.StandIn
	if msg.Reply == w.inbox || json.Unmarshal(msg.Data, &word) != nil {
		return
	}
	for _, target := range w.served() {
		if target.Version.Number != word.Version {
			continue
		}
		target.breaker.hear(msg.Reply, word.Lanes)
		if !word.Failing {
			continue
		}
		answer := wire.StandIn{Version: word.Version}
		if !target.breaker.tripped() {
			answer.Lanes = target.standsInOn()
		}
		w.sendStandIn(msg.Reply, answer)
	}
}
