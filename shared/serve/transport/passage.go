package transport

import (
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// passage is the Delivery of one request on the direct lane. If the lane fails it, it stands for its entry in the queue.
type passage struct {
	*Request
	direct *Direct
	to     Receiver
	id     string
	// Either near or far is the replica. depart sets them, and for a far one the
	// size of the message and whether that may be shared.
	near    direct.Replica
	far     *link
	size    int
	bundled bool

	mu     sync.Mutex // guards the rest
	closed bool
	queued Delivery
}

// named is the request as a replica gets it.
func (p *passage) named() infer.Request {
	request := p.Request.Request
	request.ID = p.id
	return request
}

// depart reports whether the request is on its way to a replica. p.mu is held.
func (p *passage) depart() bool {
	d := p.direct
	near, room := d.nearest(p.Version)
	query := d.choose(p, room)
	if query != nil {
		d.publish(wire.RoomSubject(p.Version.Model), query)
	}
	switch {
	case p.far == nil:
		p.near = near
		return near != nil && near.Take(p.Version.Number, d.inbox, p.named(), p)
	case p.bundled:
		d.outbox.Add(p.far, p)
		return true
	default:
		err := d.send(p.far, p)
		return err == nil || d.land(p.id, nil) == nil // Whoever has recalled it will queue it.
	}
}

// messageSize returns the size of the request's message to another process, and whether it can go there.
// Inputs that are too large for a message are left to the queue, which takes them through a bucket.
func (p *passage) messageSize() (size int, fits bool) {
	request := wire.Request{Request: p.Request.Request}
	size = wire.Envelope{Inbox: p.direct.inbox}.Size() + request.Size() + len(p.id)
	return size, !p.direct.conn.Cut() && payload.Fits(p.direct.conn, size)
}

// Reply takes the replica's one frame.
func (p *passage) Reply(reply wire.Frame) {
	if reply.Declined {
		p.enqueue()
		return
	}
	frame := p.direct.queue.withPayload(reply)
	accepted := p.to.Receive(frame)
	switch {
	case !accepted:
		frame.Discard()
	case frame.Payload != nil:
		stored := frame // Only this copy moves to the heap.
		p.direct.queue.spawn(func() { p.fetchAnswer(stored) })
	default:
		p.to.Answer(reply)
	}
}

func (p *passage) fetchAnswer(frame Frame) {
	defer frame.Discard()
	outputs, err := frame.Payload.Fetch(p.direct.queue.ctx)
	if err != nil {
		p.enqueue() // The broker restarted with the reply in its memory.
		return
	}
	frame.Outputs = outputs
	p.to.Answer(frame.Frame)
}

// enqueue leaves the request to the queue.
func (p *passage) enqueue() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.queued == nil {
		p.queued = p.direct.queue.Send(p.Request, p.to)
	}
}

// withdraw keeps the replica from beginning the request, and stops it if it can be stopped.
func (p *passage) withdraw() {
	if d := p.direct; p.far != nil {
		d.publish(wire.WithdrawSubject(p.far.replica), wire.Signal{Inbox: d.inbox, RequestID: p.id, Stop: true})
	} else {
		p.near.Withdraw(d.inbox, p.id)
	}
}

// Signal has nothing to do, since no session takes the lane.
func (p *passage) Signal(wire.Signal) {}

func (p *passage) Status() (arrived bool, obstacle error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued != nil {
		return p.queued.Status()
	}
	return true, nil
}

func (p *passage) Close(answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	switch {
	case p.queued != nil:
		p.queued.Close(answered)
	case !answered:
		p.direct.land(p.id, nil)
		p.withdraw()
	}
}
