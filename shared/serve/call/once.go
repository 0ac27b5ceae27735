package call

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// once is what a call needs in addition when its request must not run twice. Nothing is
// sent again for it, so it watches the replica and reports what was lost. Call.mu guards it.
type once struct {
	// sequence has no ID for a stream outside any sequence.
	sequence infer.Sequence
	// heard is the replica's last sign of life, and zero until one has taken the request.
	heard time.Time
	// pulse is set while the call listens for the replica.
	pulse *time.Timer
	// orphaned means that an earlier call in the line broke the sequence. Caller.mu guards it.
	orphaned bool
	// received counts the frames that have arrived, and read those that were passed on.
	received, read int
	// busy is what Stream.SetBusy was last given.
	busy bool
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
		o.sequence, err = request.Sequence()
	}
	return o, err
}

// direct reports whether the request goes to its sequence's owner, and not to the queue.
func (c *Call) direct() bool { return c.version.KeepsState() && !c.once.sequence.Start }

// sending is called before each publish, with c.mu held.
func (o *once) sending(c *Call) {
	if o.sequence.Start {
		// The old sequence must not outlive a start that fails, nor hold the place that it waits for.
		c.caller.endSequence(c.version, o.sequence)
	} else if c.direct() {
		// An owner says at once that it has the request, and no queue keeps it for another.
		o.listen(wire.MaxSilence, c.checkReplica)
	}
}

func (o *once) progress() wire.Signal { return wire.Signal{Read: o.read, Busy: o.busy} }

// listen replaces the next check of the replica.
func (o *once) listen(after time.Duration, check func()) {
	o.stopListening()
	o.pulse = time.AfterFunc(after, check)
}

func (o *once) stopListening() {
	if o.pulse != nil {
		o.pulse.Stop()
		o.pulse = nil
	}
}

// follow takes any frame of a request that runs once. It reports whether the frame is the final one, in its turn.
func (c *Call) follow(frame wire.Frame) (final bool) {
	c.mu.Lock()
	o := c.once
	kept, inTurn := false, frame.Heartbeat || frame.Number == o.received
	if c.state != finished {
		if o.heard.IsZero() {
			c.pubAck = nil // The request has left the queue.
			c.setState(queued)
			o.listen(wire.KeepAlive, c.checkReplica)
		}
		if o.heard = time.Now(); frame.Final {
			o.stopListening() // Fetching its outputs may take long.
		}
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
		c.lose("a response was lost on the way")
	}
	if final = frame.Final && inTurn; !kept && !final {
		c.caller.discard(frame.Stored)
	}
	return final
}

// checkReplica tells the replica that the caller is there, for as long as the replica is.
func (c *Call) checkReplica() {
	c.mu.Lock()
	listening, silent := c.once.pulse != nil, time.Since(c.once.heard) > wire.MaxSilence
	if listening && !silent {
		c.signal(c.once.progress())
		c.once.listen(wire.KeepAlive, c.checkReplica)
	}
	c.mu.Unlock()
	if listening && silent {
		c.lose("its replica died or was cut off")
	}
}

// lose gives up a request that may or may not have run. Its sequence must not go on, should the owner be alive.
func (c *Call) lose(why string) {
	c.mu.Lock()
	if c.state != finished && c.once.sequence.ID != "" {
		c.caller.endSequence(c.version, c.once.sequence)
	}
	c.mu.Unlock()
	c.Cancel(c.lost(why))
}

// endSequence closes a sequence if it is open. An ensemble's is held by its steps, at any depth.
func (c *Caller) endSequence(v *spec.Version, sequence infer.Sequence) {
	for _, model := range graph.StateHolders(v, c.catalog.State().Model) {
		_ = c.conn.NATS.Publish(wire.SequenceSubject(model, sequence.Key()), nil)
	}
}

// SequencePins asks the steps that hold an ensemble's sequence for the pins of its start. They are empty if none answers.
func (c *Caller) SequencePins(ctx context.Context, v *spec.Version, sequence infer.Sequence) infer.Pins {
	ctx, cancel := context.WithTimeout(ctx, wire.KeepAlive)
	defer cancel()
	for _, model := range graph.StateHolders(v, c.catalog.State().Model) {
		if answer, err := c.conn.NATS.RequestWithContext(ctx, wire.SequenceSubject(model, sequence.Key()), nil); err == nil {
			return infer.Pins(answer.Data)
		}
	}
	return ""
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
	if body, err := json.Marshal(signal); err == nil && !c.caller.conn.Cut() {
		_ = c.caller.conn.NATS.Publish(wire.SignalSubject(c.version.Model), body)
	}
}

// line names the calls of one sequence. Only the first of a line is out, so that none overtakes another.
type line struct{ model, sequenceKey string }

func (c *Call) line() (line, bool) {
	if c.once == nil || c.once.sequence.ID == "" {
		return line{}, false
	}
	return line{c.version.Model, c.once.sequence.Key()}, true
}

// joinLine reports whether the call may be sent now. c.mu is held.
func (c *Caller) joinLine(call *Call) bool {
	key, inLine := call.line()
	if inLine {
		c.lines[key] = append(c.lines[key], call)
	}
	return !inLine || len(c.lines[key]) == 1
}

// ending is called as the call finishes, with c.mu held. It reports whether the
// requests behind it in its line would run on another state than they were meant for.
func (c *Call) ending(failure *infer.Error) (breaksSequence bool) {
	o := c.once
	if o == nil {
		return false
	}
	o.stopListening()
	return failure != nil && (failure.Code == infer.SequenceLost || o.sequence.Start && o.heard.IsZero())
}

// leaveLine sends the call that was waiting for a finished one, or fails it if the sequence is broken.
func (c *Caller) leaveLine(call *Call, broken bool) {
	key, inLine := call.line()
	if !inLine {
		return
	}
	c.mu.Lock()
	place := slices.Index(c.lines[key], call)
	rest := slices.Delete(c.lines[key], place, place+1)
	if place < len(rest) && (broken || call.once.orphaned) && !rest[place].once.sequence.Start {
		rest[place].once.orphaned = true
	}
	var next *Call
	if c.lines[key] = rest; len(rest) == 0 {
		delete(c.lines, key)
	} else if place == 0 {
		next = rest[0]
	}
	orphaned := next != nil && next.once.orphaned
	c.mu.Unlock()
	if orphaned {
		next.Cancel(next.lost("a request before this one did not reach it"))
	}
	if next == nil {
		return
	}
	next.mu.Lock()
	defer next.mu.Unlock()
	if next.state == unsent {
		next.send()
	}
}
