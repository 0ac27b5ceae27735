package child

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// A host without a mux may say that it listens. It then looks at its socket during a call whenever its model asks whether
// to go on. So it is told of callers who leave, and is stopped as a call on a mux is, without the cost of a mux's hand-overs.
// Each frame is one write, which the connection keeps whole, and the host ignores those that come after its answer.

// watchLeaving has tell called with the body of a left frame for each job of a listed request whose caller leaves.
func watchLeaving(r request, tell func(index []byte)) (stop func()) {
	var stops []func() bool
	for i, job := range r.jobs {
		if r.listed && job.Wanted != nil {
			stops = append(stops, context.AfterFunc(job.Wanted, func() { tell(binary.LittleEndian.AppendUint32(nil, uint32(i))) }))
		}
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// tell writes a small frame to a host that listens. If that has died, the reader finds out.
func (c *child) tell(kind frameKind, number uint32, body []byte) {
	message := append(make([]byte, headerSize), body...)
	putHeader(message, kind, number)
	_, _ = c.conn.Write(message)
}

// askToStop is interrupt for a host that listens. The call has as long to end as waiter.abandon gives one. due is its own limit, if it has one.
func (c *child) askToStop(number uint32, r request, due time.Time, cause error) {
	if soon := time.Now().Add(interruptWait); isUrgent(cause) {
		_ = c.conn.SetDeadline(soon)
	} else if !due.IsZero() {
		_ = c.conn.SetDeadline(infer.Earlier(due, soon.Add(r.patience)))
	}
	c.tell(kindStop, number, nil)
}

// isUrgent reports whether it is the replica that needs a call to end, rather than its caller.
func isUrgent(cause error) bool {
	return !infer.HasCode(cause, infer.Cancelled) && !infer.HasCode(cause, infer.DeadlineExceeded)
}
