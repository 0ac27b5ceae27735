package call

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// sequences holds the open calls of each sequence in the order in which they were made. Only the first is sent, so
// that none overtakes another. When a call breaks its sequence, the next is marked as orphaned. That one fails
// instead of being sent and passes the mark on, up to a call that begins the sequence anew. Caller.mu guards the map.
type sequences map[sequenceKey][]*Call

type sequenceKey struct{ model, key string }

func (c *Call) sequenceKey() sequenceKey {
	return sequenceKey{c.request.Version.Model, c.request.Sequence.Key()}
}

// join reports whether the call may be sent now.
func (all sequences) join(call *Call) (first bool) {
	if call.request.Sequence.ID == "" {
		return true
	}
	key := call.sequenceKey()
	all[key] = append(all[key], call)
	return len(all[key]) == 1
}

// leave takes a finished call out, and returns the one that has become the first by that, if any.
func (all sequences) leave(call *Call, breaksSequence bool) (next *Call) {
	if call.request.Sequence.ID == "" {
		return nil
	}
	key := call.sequenceKey()
	place := slices.Index(all[key], call)
	rest := slices.Delete(all[key], place, place+1)
	if len(rest) == 0 {
		delete(all, key)
		return nil
	}
	all[key] = rest
	if place < len(rest) && (breaksSequence || call.orphaned) && !rest[place].request.Sequence.Start {
		rest[place].orphaned = true
	}
	if place > 0 {
		return nil
	}
	return rest[0]
}

// proceed sends a call that has become the first of its sequence. Nothing can mark it as orphaned any more.
func (c *Call) proceed() {
	if c.orphaned {
		c.Cancel(c.errSequenceLost("a request before this one did not reach it"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished {
		c.request.Gauges.Pending.Add(-1)
		c.send()
	}
}

func (c *Call) errSequenceLost(why string) error {
	return infer.Errorf(infer.SequenceLost, "sequence %q of %v is lost: %s; begin anew with sequence_start", c.request.Sequence.ID, c.request.Version, why)
}
