package cache

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// fewCalls is how many other calls of a model may be out before a run counts as waiting behind them.
const fewCalls = 3

// flight is identical requests that wait for one answer.
//
// What goes to the model is a run, which belongs to none of them. It has all the time that the model's queue allows, so each
// waiter keeps its own deadline, and it is withdrawn when the last has left. A waiter starts a second run only if those that are out
// would serve it worse than its own would, as one of lower priority does, or one in another key's backlog. The first answer ends them all.
type flight struct {
	cache *Cache
	key   key
	// state is the one in which it began, and refreshes is set if it began in order to replace what is kept.
	state     State
	refreshes bool

	mu      sync.Mutex // guards the rest, and the runs
	waiters map[*waiter]struct{}
	runs    []*run
	over    bool
}

// waiter is the Delivery of one request of a flight.
type waiter struct {
	*transport.Request
	flight *flight
	to     transport.Receiver
}

// run is the Receiver of one request to the model.
type run struct {
	flight *flight
	// starter is the waiter that it was made from. It is nil once the run has ended, as are request and delivery.
	starter  *waiter
	request  *transport.Request
	delivery transport.Delivery
	// behind is set if it may wait behind other calls of its key.
	behind bool
	// expiry is needed because a replica drops without a word what has passed its deadline.
	expiry *time.Timer
}

// join returns nil if the flight is over.
func (f *flight) join(request *transport.Request, to transport.Receiver) transport.Delivery {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.over {
		return nil
	}
	w := &waiter{Request: request, flight: f, to: to}
	f.waiters[w] = struct{}{}
	if f.serves(w) {
		countUse(request, infer.Hit)
	} else {
		countUse(request, infer.Miss)
		f.start(w)
	}
	return w
}

// serves reports whether a run is out that is at least as urgent and as patient as the waiter. f.mu is held.
func (f *flight) serves(w *waiter) bool {
	return slices.ContainsFunc(f.runs, func(r *run) bool {
		inOthersLine := r.behind && r.request.Share().Key != w.Share().Key
		return r.request.Priority() >= w.Priority() && (r.request.WaitForRoom || !w.WaitForRoom) && !inOthersLine
	})
}

// start is called with f.mu held.
func (f *flight) start(w *waiter) {
	request, limit := *w.Request, w.Version.Queue.Timeout
	request.Began = time.Now()
	request.Deadline, request.Timeout = request.Began.Add(limit), 0
	request.Headers = map[string]string{infer.HeaderSources: "true"}
	maps.Copy(request.Headers, w.Headers)
	if f.refreshes {
		request.Headers[infer.HeaderCache] = string(infer.NoCache)
	}
	r := &run{flight: f, starter: w, request: &request, behind: w.Gauges.InFlight.Load() > int64(len(f.waiters)+fewCalls)}
	r.expiry = time.AfterFunc(limit, func() { r.fail(nil, false) })
	r.delivery = f.cache.next.Send(&request, r)
	f.runs = append(f.runs, r)
}

// stop ends one run. f.mu is held.
func (f *flight) stop(r *run, answered bool) {
	r.expiry.Stop()
	r.delivery.Close(answered)
	r.starter, r.request, r.delivery = nil, nil, nil
	f.runs = slices.DeleteFunc(f.runs, func(other *run) bool { return other == r })
}

// end withdraws what is still out. request is that of the run which has succeeded, if one has. f.mu is held.
func (f *flight) end(request *transport.Request, kept *entry) {
	f.over, f.waiters = true, nil
	f.cache.land(f, request, kept)
	for len(f.runs) > 0 {
		f.stop(f.runs[0], false)
	}
}

func (r *run) Receive(frame transport.Frame) bool { return frame.Final }

func (r *run) Fail(err error) { r.fail(infer.AsError(err), false) }

// Answer gives the tokens and the timings to one waiter, so that they count once.
func (r *run) Answer(frame wire.Frame) {
	if frame.Err != nil {
		r.fail(frame.Err, true)
		return
	}
	f := r.flight
	f.mu.Lock()
	request, payer, waiters := r.request, r.starter, f.waiters
	if request == nil {
		f.mu.Unlock()
		return
	}
	f.stop(r, true)
	f.end(request, newEntry(f, request, frame.Reply))
	f.mu.Unlock()

	frame.Stored = wire.Stored{}
	if _, waits := waiters[payer]; !waits {
		for payer = range waiters {
			break
		}
	}
	// The payer comes last, since its call may change the report.
	for w := range waiters {
		if w != payer {
			answer(w.to, asHit(w.Request, frame))
		}
	}
	answer(payer.to, asPaid(payer.Request, request, frame))
}

// asPaid is a run's own answer. It has timings only if both the run and the request that gets it have asked for them.
func asPaid(request, ran *transport.Request, frame wire.Frame) wire.Frame {
	if frame.Report == nil || request.Headers[infer.HeaderTimings] == ran.Headers[infer.HeaderTimings] {
		return frame
	}
	report := *frame.Report
	report.Version, report.Timings = request.Version.Number, nil
	frame.Report = &report
	return frame
}

// fail ends a run, and with it the waiters that no other serves. If it has run out of time, those who have more start
// another. failure is nil once its deadline has passed, which the timers of the remaining waiters' calls are about to tell them.
func (r *run) fail(failure *infer.Error, answered bool) {
	f := r.flight
	f.mu.Lock()
	request := r.request
	if request == nil {
		f.mu.Unlock()
		return
	}
	f.stop(r, answered)
	// A replica gives up on a request only in the second half of its time. An earlier timeout is a step's own, and would come again.
	late := failure == nil || failure.Code == infer.DeadlineExceeded && time.Since(request.Began) > time.Until(request.Deadline)
	var failed []*waiter
	for w := range f.waiters {
		switch {
		case f.serves(w):
		case late && w.Deadline.After(request.Deadline):
			f.start(w)
		case failure != nil:
			delete(f.waiters, w)
			failed = append(failed, w)
		}
	}
	if len(f.runs) == 0 || len(f.waiters) == 0 {
		f.end(nil, nil)
	}
	f.mu.Unlock()
	for _, w := range failed {
		w.to.Fail(failure)
	}
}

// Signal has nothing to do, since no session is in a flight.
func (w *waiter) Signal(wire.Signal) {}

func (w *waiter) Status() (arrived bool, obstacle error) {
	f := w.flight
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.runs) == 0 {
		return true, nil
	}
	return f.runs[len(f.runs)-1].delivery.Status()
}

func (w *waiter) Close(bool) {
	f := w.flight
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.over {
		return
	}
	delete(f.waiters, w)
	if len(f.waiters) == 0 {
		f.end(nil, nil)
	}
}
