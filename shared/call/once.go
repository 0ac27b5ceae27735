package call

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// once is what a call needs in addition when its request must not run twice. Nothing is
// sent again for it, so it watches the replica and reports what was lost. Call.mu guards it.
type once struct {
	// sequence has no ID for a stream outside any sequence.
	sequence infer.Sequence
	// heard is the replica's last sign of life, and zero until one has taken the request.
	heard time.Time
	// received counts the frames that have arrived, and read those that were passed on.
	received, read int
	// frames holds the responses of a stream.
	frames chan wire.Frame
}

func newOnce(v *spec.Version, request *infer.Request) (o *once, err error) {
	if !v.RunsOnce() {
		return nil, nil
	}
	o = &once{}
	if v.Streaming {
		o.frames = make(chan wire.Frame, wire.StreamWindow)
	}
	if v.Sequence != nil {
		o.sequence, err = request.Parameters.Sequence()
	}
	return o, err
}

// direct reports whether the request goes to its sequence's owner, and not to the queue.
func (c *Call) direct() bool { return c.version.KeepsState() && !c.once.sequence.Start }

// follow takes any frame of a request that runs once. It reports whether the frame is the final one, in its turn.
func (c *Call) follow(frame wire.Frame) (final bool) {
	c.mu.Lock()
	o := c.once
	kept, inTurn := false, frame.Heartbeat || frame.Number == o.received
	if c.state != finished {
		if o.heard.IsZero() {
			c.pubAck = nil // The request has left the queue.
			c.setState(queued)
			time.AfterFunc(wire.KeepAlive, c.pulse)
		}
		o.heard = time.Now()
		if inTurn && !frame.Heartbeat && !frame.Final {
			o.received++
			select {
			case o.frames <- frame:
				kept = true
			default:
				inTurn = false
			}
		}
	}
	c.mu.Unlock()
	if !inTurn {
		c.Cancel(c.lost("a response was lost on the way"))
	}
	if final = frame.Final && inTurn; !kept && !final {
		c.caller.discard(frame.Stored)
	}
	return final
}

// pulse tells the replica that the caller is there, for as long as the replica is.
func (c *Call) pulse() {
	c.mu.Lock()
	over, silent := c.state == finished, time.Since(c.once.heard) > wire.MaxSilence
	if !over && !silent {
		c.signal(wire.Signal{Read: c.once.read})
		time.AfterFunc(wire.KeepAlive, c.pulse)
	}
	c.mu.Unlock()
	if silent {
		c.Cancel(c.lost("its replica died or was cut off"))
	}
}

func (c *Call) lost(why string) error {
	if id := c.once.sequence.ID; id != "" {
		return infer.Errorf(infer.SequenceLost, "sequence %q of %v is lost: %s; begin anew with sequence_start", id, c.version, why)
	}
	return infer.Errorf(infer.Unavailable, "the stream of %v broke off: %s", c.version, why)
}

// signal does not matter if it is lost: another follows, or silence says the same.
func (c *Call) signal(signal wire.Signal) {
	signal.Inbox, signal.RequestID = c.caller.inbox, c.request.ID
	if body, err := json.Marshal(signal); err == nil {
		_ = c.caller.conn.NATS.Publish(wire.SignalSubject(c.version.Model), body)
	}
}

// line names the calls of one sequence. Only the first of a line is out, so that none overtakes another.
type line struct{ model, sequenceID string }

func (c *Call) line() (line, bool) {
	if c.once == nil || c.once.sequence.ID == "" {
		return line{}, false
	}
	return line{c.version.Model, c.once.sequence.ID}, true
}

// joinLine reports whether the call may be sent now. c.mu is held.
func (c *Caller) joinLine(call *Call) bool {
	key, inLine := call.line()
	if inLine {
		c.lines[key] = append(c.lines[key], call)
	}
	return !inLine || len(c.lines[key]) == 1
}

// leaveLine sends the call that was waiting for a finished one.
func (c *Caller) leaveLine(call *Call) {
	key, inLine := call.line()
	if !inLine {
		return
	}
	c.mu.Lock()
	place := slices.Index(c.lines[key], call)
	rest := slices.Delete(c.lines[key], place, place+1)
	var next *Call
	if c.lines[key] = rest; len(rest) == 0 {
		delete(c.lines, key)
	} else if place == 0 {
		next = rest[0]
	}
	c.mu.Unlock()
	if next == nil {
		return
	}
	next.mu.Lock()
	defer next.mu.Unlock()
	if next.state == unsent {
		next.send()
	}
}
