package call

import (
	"errors"
	"math"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// maxReruns bounds how often a stream is sent again, so that a request which kills replicas cannot reach them all.
const maxReruns = 2

// session is the Receiver of a request that must not run twice: a stream, whose caller has seen some of it, or a
// request of a sequence, which changes state. Once a replica has taken such a request, no transport sends it
// again, so a loss cannot be mended, only noticed. From then on, the replica sends a heartbeat and the session a signal
// every wire.KeepAlive, and each gives up after wire.MaxSilence without the other. Frames are numbered, so that
// a gap shows too. Call.mu guards the fields.
//
// The exception is a generator's stream of which nothing has arrived. The call then ends this session and opens
// another, with a delivery of its own, so that a replica which was only slow cannot mix its responses in.
type session struct {
	*Call
	// heard is the replica's last sign of life, and zero until one has taken the request.
	heard time.Time
	// pulse runs checkReplica. It may be reset without the lock.
	pulse *time.Timer
	// complete means that there is nothing more to hear from the replica.
	complete bool
	// received counts the responses of a stream that have arrived.
	received int
	// behind is what the latest of them said of the model's backlog.
	behind bool
	// progress is what the next signal says.
	progress wire.Signal
}

// openSession is called with c.mu held.
func (c *Call) openSession() {
	s, request := &session{Call: c}, &c.request
	s.pulse = time.AfterFunc(math.MaxInt64, s.checkReplica) // The wait in a queue is bounded only by the deadline.
	if request.Sequence.Start {
		// The old sequence must not outlive a start that fails, nor hold the place that it waits for.
		request.BeforeSend = func() { c.caller.EndSequence(request.Version, request.Sequence) }
	} else if request.ToOwner() {
		// An owner says at once that it has the request, and no queue keeps it for another.
		request.BeforeSend = func() { s.pulse.Reset(wire.MaxSilence) }
	}
	c.session = s
}

func (s *session) Receive(frame transport.Frame) bool {
	if err := s.charge(frame); err != nil {
		if s.request.Sequence.ID != "" {
			err = s.lose(err.Error()) // Its state has moved on, so the caller must not send the request again.
		}
		s.Cancel(err)
		return false
	}
	accepted, inOrder := s.record(frame)
	if !inOrder {
		s.breakOff(s.lose("a response was lost on the way"))
	}
	return accepted
}

// record notes a sign of life, and keeps the frame for its reader if it is a stream's next response.
func (s *session) record(frame transport.Frame) (accepted, inOrder bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished || s.session != s {
		return false, true
	}
	if s.heard.IsZero() {
		s.pulse.Reset(wire.KeepAlive)
	}
	s.heard = time.Now()
	switch {
	case frame.Heartbeat:
		return false, true
	case frame.Number != s.received:
		return false, false
	case frame.Final:
		s.complete = true // Fetching its outputs may take longer than wire.MaxSilence.
		return true, true
	}
	s.received++
	s.moved, s.behind = s.heard, frame.Backlog
	select {
	case s.frames <- frame:
		return true, true
	default:
		return false, false // A replica that keeps to the window never fills the channel.
	}
}

func (s *session) Answer(frame wire.Frame) {
	replaced := s.rerun(frame.Err, true)
	if !replaced {
		s.finish(frame, true)
	}
}

func (s *session) Fail(err error) {
	if errors.Is(err, transport.ErrLost) {
		err = s.lose(err.Error())
	}
	s.breakOff(err)
}

// breakOff ends the session without an answer, and the call too unless it can run again.
func (s *session) breakOff(err error) {
	replaced := s.rerun(infer.AsError(err), false)
	if !replaced {
		s.Cancel(err)
	}
}

// rerun sends the request again if the failure is not its own and nobody can tell. As for any request, one crash
// is forgiven. It reports whether another session has taken this one's place, now or before.
func (s *session) rerun(failure *infer.Error, answered bool) (replaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != s {
		return true
	}
	if failure == nil || s.finished || s.received > 0 || s.request.Version.RunsOnce() || s.reruns == maxReruns {
		return false
	}
	switch {
	case failure.Code == infer.ModelCrashed && !s.crashed:
		s.crashed = true
	case failure.Code != infer.Unavailable:
		return false
	}
	s.reruns++
	s.request.Again = true
	s.end(failure)
	s.delivery.Close(answered)
	s.openSession()
	s.session.progress.Busy = s.progress.Busy
	s.send()
	return true
}

// checkReplica tells the replica that the caller is there, for as long as the replica is.
func (s *session) checkReplica() {
	s.mu.Lock()
	listening, silent := !s.complete, time.Since(s.heard) > wire.MaxSilence
	if listening && !silent {
		s.delivery.Signal(s.progress)
		s.pulse.Reset(wire.KeepAlive)
	}
	s.mu.Unlock()
	if listening && silent {
		s.breakOff(s.lose("its replica died or was cut off"))
	}
}

// lose gives the error for a request that may or may not have run, and ends its sequence, should the owner be alive.
// It does that under the lock, since the sequence's next request may begin it anew as soon as this one has finished.
func (s *session) lose(why string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.request
	if r.Sequence.ID == "" {
		return infer.Errorf(infer.Unavailable, "the stream of %v broke off: %s", r.Version, why)
	}
	if !s.finished {
		s.caller.EndSequence(r.Version, r.Sequence)
	}
	return s.errSequenceLost(why)
}

// end is called as the call finishes, with s.mu held. It reports whether the
// sequence's later requests would run on another state than they were meant for.
func (s *session) end(failure *infer.Error) (breaksSequence bool) {
	s.complete = true
	s.pulse.Stop()
	return failure != nil && (failure.Code == infer.SequenceLost || s.request.Sequence.Start && s.heard.IsZero())
}
