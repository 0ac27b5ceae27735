package transport

import (
	"maps"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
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
	// size of the message, whether it goes in a bundle, and whether the inputs go through shared memory.
	near    direct.Replica
	far     *link
	size    int
	bundled bool
	shared  bool
	// begun is set once a far replica has sent a frame of the request's stream. Direct.mu guards it, and size from then on.
	begun bool

	mu     sync.Mutex // guards the rest
	closed bool
	queued Delivery
	// seekLimit is set if the request has had to seek its conversation's replica.
	seekLimit *time.Timer
}

// named is the request as a replica gets it.
func (p *passage) named() infer.Request {
	request := p.Request.Request
	request.ID = p.id
	return request
}

// depart reports whether the request is on its way to a replica. p.mu is held.
func (p *passage) depart(preferred preference) bool {
	d := p.direct
	near, room := d.nearest(p.Version)
	query := d.choose(p, room, preferred)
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

// form is how a request would travel to another process.
type form struct {
	// size is that of the message, and fits whether that can be sent.
	size         int
	fits, shared bool
}

// forms returns those for a replica that gets the bytes, and for one that reads this process's shared memory.
// Inputs that can go neither way are left to the queue, which takes them through a bucket.
func (p *passage) forms() (plain, sharing form) {
	conn, request := p.direct.conn, wire.Request{Request: p.Request.Request}
	size := wire.Envelope{Inbox: p.direct.inbox}.Size() + request.Size() + len(p.id)
	plain = form{size: size, fits: !conn.Cut() && payload.Fits(conn, size)}
	inputs := tensor.DataSize(p.Inputs)
	if inputs < shm.MinSize {
		return plain, plain
	}
	size += wire.MaxNameLength - inputs
	return plain, form{size: size, fits: !conn.Cut() && payload.Fits(conn, size), shared: true}
}

// Reply takes one of the replica's frames.
func (p *passage) Reply(reply wire.Frame) {
	if reply.Declined {
		p.enqueue(p.Request)
		return
	}
	if p.engineFailed(reply.Err) {
		again := *p.Request
		again.Headers = map[string]string{direct.HeaderRetried: "true"}
		maps.Copy(again.Headers, p.Headers)
		p.enqueue(&again)
		return
	}
	frame := p.direct.withPayload(reply)
	accepted := p.to.Receive(frame)
	switch {
	case !accepted:
		frame.Discard()
	case !frame.Final:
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
	switch {
	case err == nil:
		frame.Outputs = outputs
		p.to.Answer(frame.Frame)
	case p.InSession():
		p.to.Fail(ErrLost)
	default:
		p.enqueue(p.Request) // The broker restarted with the reply in its memory, or the replica gave up waiting for this process to read it.
	}
}

// engineFailed reports whether another replica should try, since this one's engine may take minutes to restart. A session sees to that itself.
func (p *passage) engineFailed(failure *infer.Error) bool {
	return failure != nil && (failure.Code == infer.ModelCrashed || failure.Code == infer.Unavailable) && p.Version.Runtime == spec.RuntimeEngine && !p.InSession()
}

// enqueue leaves the request to the queue.
func (p *passage) enqueue(request *Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.queued == nil {
		p.queued = p.direct.queue.Send(request, p.to)
	}
}

// withdraw keeps the replica from beginning the request, and stops it if it can be stopped.
func (p *passage) withdraw() {
	if d := p.direct; p.far != nil {
		d.publish(wire.DirectSignalSubject(p.far.replica), wire.Signal{Inbox: d.inbox, RequestID: p.id, Stop: true})
	} else if p.near != nil {
		p.near.Withdraw(d.inbox, p.id)
	}
}

func (p *passage) Signal(signal wire.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	signal.Inbox, signal.RequestID = p.direct.inbox, p.id
	switch {
	case p.queued != nil:
		p.queued.Signal(signal)
	case p.far != nil:
		p.direct.publish(wire.DirectSignalSubject(p.far.replica), signal)
	case p.near != nil:
		p.near.Signal(signal)
	}
}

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
