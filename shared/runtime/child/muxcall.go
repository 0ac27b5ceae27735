package child

import (
	"context"
	"errors"
	"os"
	"time"
)

// errTimedOut marks a call that ran past its timeout, and stopped when it was told to. The process is well.
var errTimedOut = errors.New("the call was cancelled at its timeout")

// casualty is the error of one call that was open when its process ended.
type casualty struct {
	*ending
	// guilty means that the call is known to be the cause, and responded that it had sent a response.
	guilty, responded bool
}

// call is child.call for one of many calls. It returns only when the host has let go of the call or has ended, so the calls
// in the host are never more than the runs in progress. Its error is errUnread, errTimedOut or a *casualty, and
// os.ErrDeadlineExceeded for a request that is no predict.
//
// A call whose context ends or whose timeout passes is told to stop. If it then does not, the process is killed.
func (m *mux) call(ctx context.Context, r request) (answer frame, err error) {
	call := m.begin(r.progress)
	if call == nil {
		return frame{}, errUnread
	}
	if outgoing := m.child.outgoing; outgoing != nil && r.predicts() {
		outgoing.begin(ctx, call.number, r.jobs)
		defer func() { outgoing.end(call.number, answer.kind != kindDone) }()
	}
	m.send(call, r)
	defer watchLeaving(r, func(index []byte) { m.tell(call, kindLeft, index...) })()
	w := waiter{mux: m, openCall: call, request: r, alarm: time.NewTimer(time.Hour)}
	defer w.alarm.Stop()
	w.allow(r.timeout)
	for unwanted := ctx.Done(); ; {
		select {
		case received := <-call.frames:
			if received.kind != kindResponse {
				return w.conclude(received)
			}
			w.passOn(ctx, received.body)
		case <-unwanted:
			unwanted = nil
			w.abandon(context.Cause(ctx))
		case <-w.alarm.C:
			if !r.predicts() {
				return frame{}, os.ErrDeadlineExceeded
			}
			w.ring(ctx)
		case <-m.ended:
			if len(call.frames) == 0 {
				end := m.outcome()
				return frame{}, &casualty{ending: end, guilty: end.calls == 1 || end.culprit == call.number, responded: w.responded}
			}
		}
	}
}

// waiter is the state of mux.call.
type waiter struct {
	*openCall
	request
	mux *mux
	// alarm goes off at due, which is zero if it is not set.
	alarm *time.Timer
	due   time.Time
	// told is set once the host has been told to stop the call, and timedOut if that was for its timeout.
	told, timedOut bool
	// urgent means that the call must end even at the cost of the process.
	urgent    bool
	responded bool
}

// allow sets the alarm. A limit of 0 is none.
func (w *waiter) allow(limit time.Duration) {
	w.alarm.Stop()
	w.due = time.Time{}
	if limit > 0 {
		w.due = time.Now().Add(limit)
		w.alarm.Reset(limit)
	}
}

func (w *waiter) stop(within time.Duration) {
	if !w.told {
		w.told = true
		w.mux.tell(w.openCall, kindStop)
		w.allow(within)
	}
}

// passOn hands over one response while the host computes the next, and no more than that one.
func (w *waiter) passOn(ctx context.Context, body []byte) {
	if w.told || ctx.Err() != nil || w.respond == nil {
		return
	}
	w.responded = true
	w.mux.tell(w.openCall, kindNext)
	w.respond(body)
	w.allow(w.timeout)
}

// abandon stops a call that is no longer wanted. Callers leave all the time, and a call may be in the middle of honest work
// that cannot be interrupted. That is no reason to kill the process under all other calls, so it has the rest of its timeout.
// When it is the replica that needs the call to end, as at a shutdown, it has no longer than a lone call has.
func (w *waiter) abandon(cause error) {
	w.urgent = isUrgent(cause)
	switch {
	case w.urgent:
		w.stop(interruptWait)
	case w.due.IsZero():
		w.stop(0) // It has no timeout, as under a debugger.
	default:
		w.stop(max(min(w.patience, time.Until(w.due)), interruptWait))
	}
}

func (w *waiter) ring(ctx context.Context) {
	excused := !w.urgent && w.mux.heldUp(w.openCall)
	switch {
	case excused && w.told:
		w.allow(interruptWait)
	case excused:
		w.allow(w.timeout)
	case w.told:
		w.mux.killFor(ctx, w.openCall)
	default:
		w.timedOut = true
		w.stop(interruptWait)
	}
}

// conclude accepts an answer that was late, if it is whole. A stream's is not, since responses are dropped after a stop.
func (w *waiter) conclude(answer frame) (frame, error) {
	if w.timedOut && (answer.kind != kindDone || w.respond != nil) {
		return frame{}, errTimedOut
	}
	return answer, nil
}
