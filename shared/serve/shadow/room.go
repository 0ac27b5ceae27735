package shadow

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// maxCopies bounds one model's copies that are out, and queuePart the part of its queue that they may take.
	maxCopies = 16
	queuePart = 8
	// maxBytes bounds the inputs and real answers that all copies hold, unless there is only one.
	maxBytes = 64 << 20
	// A copy may be expected to take leastPatience, or slowdown times as long as its real call. A longer
	// wait behind other copies would be a backlog, and would show as the shadow version's own latency.
	leastPatience = 250 * time.Millisecond
	slowdown      = 4
)

// room decides which copies are sent. A model's only copy needs just the memory. Transport.mu guards it.
type room struct {
	// out counts the copies by model, and bytes what they hold.
	out   map[string]int
	bytes int
	// pace is how long each model's latest copy took, divided among those that were out with it.
	pace map[string]time.Duration
}

// claim is one copy's part of the room. others is how many of its model's were out before it.
type claim struct {
	model                   string
	inputs, outputs, others int
}

func newRoom() room { return room{out: map[string]int{}, pace: map[string]time.Duration{}} }

// take reports whether a copy may be sent. served is how long its real call took.
func (r *room) take(c *claim, queue spec.Queue, served time.Duration) bool {
	c.others = r.out[c.model]
	count := int64(c.others + 1)
	crowded := count > min(maxCopies, queue.MaxRequests/queuePart) || count*int64(c.inputs) > queue.MaxBytes/queuePart ||
		time.Duration(count)*r.pace[c.model] > max(leastPatience, slowdown*served)
	if c.others > 0 && crowded || len(r.out) > 0 && r.bytes+c.inputs+c.outputs > maxBytes {
		return false
	}
	r.out[c.model]++
	r.bytes += c.inputs + c.outputs
	return true
}

// give ends a claim. A copy that was not answered shows only how slow the shadow is at least.
func (r *room) give(c claim, took time.Duration, answered bool) {
	if pace := took / time.Duration(c.others+1); answered || pace > r.pace[c.model] {
		r.pace[c.model] = pace
	}
	r.out[c.model]--
	r.bytes -= c.inputs + c.outputs
	if r.out[c.model] == 0 {
		delete(r.out, c.model)
	}
}
