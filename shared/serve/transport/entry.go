package transport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	firstRetry = 2 * time.Millisecond
	// maxRetryDoublings caps the pause between tries at about a quarter of a second.
	maxRetryDoublings = 7
	// lateAckWait is how long an entry that was closed in state sent can still be withdrawn.
	lateAckWait = 2 * time.Second
)

type state int

const (
	unsent state = iota // A timer or a goroutine is about to publish the request.
	sent                // It is published, and the queue has not yet acknowledged it.
	queued
	taken // A replica has said that it has the request, which it does only in a session.
	closed
)

// entry is the Delivery of one request through its queue.
type entry struct {
	*Request
	queue          *Queue
	to             Receiver
	id, ackSubject string
	address        queue.Address

	mu      sync.Mutex // guards the rest
	state   state
	retries int
	resent  bool
	// displacements counts its tries to take another's place in a full queue.
	displacements int
	// obstacle is what last kept the request out of the queue.
	obstacle error
	// epoch is that of the connection when the request was last published.
	epoch uint64
	// pubAck is kept unparsed; its sequence number is needed only to withdraw or audit.
	pubAck []byte
	// stored names the inputs if they are in the bucket, where they count as the model's until release is called.
	stored  wire.Stored
	release func()
	// misses and fetching are for the audit.
	misses   int
	fetching bool
}

type pubAck struct {
	Error    *jetstream.APIError `json:"error"`
	Sequence uint64              `json:"seq"`
}

// isRefusal spares the usual acknowledgement its parsing.
func isRefusal(acknowledgement []byte) bool {
	return bytes.HasPrefix(acknowledgement, []byte(`{"error"`))
}

// setState is called with e.mu held.
func (e *entry) setState(next state) {
	if was, is := e.state < queued, next < queued; was && !is {
		e.Gauges.Pending.Add(-1)
	} else if is && !was {
		e.Gauges.Pending.Add(1)
	}
	e.state, e.misses = next, 0
}

// encodable is the request as it goes in an envelope. e.mu is held.
func (e *entry) encodable() wire.Request {
	request := wire.Request{Request: e.Request.Request, Stored: e.stored}
	request.ID = e.id
	if e.stored.Name != "" {
		request.Inputs = nil
	}
	return request
}

func (e *entry) sendIfUnsent() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.state != unsent {
		return
	}
	if conn := e.queue.conn; e.stored.Name != "" && (conn.Cut() || e.epoch != conn.Epoch()) {
		e.deleteStored() // The broker may have lost them.
	}
	e.send()
}

// send publishes the request in a message of its own, without blocking. e.mu is held.
func (e *entry) send() {
	conn := e.queue.conn
	if conn.Cut() {
		e.retry(errors.New("the broker cannot be reached"))
		return
	}
	if e.queue.holdsBack(e.address) {
		e.queue.spawn(func() { e.refused(e.errGaveWay()) })
		return
	}
	envelope := wire.Envelope{Inbox: e.queue.inbox, Requests: []wire.Request{e.encodable()}}
	if e.stored.Name == "" && !payload.Fits(conn, envelope.Size()) {
		e.queue.spawn(e.storeInputs)
		return
	}
	e.epoch = conn.Epoch()
	if e.BeforeSend != nil {
		e.BeforeSend()
	}
	subject := e.address.Subject(infer.Live, e.Version.Model)
	if e.ToOwner() {
		subject = wire.SequenceSubject(e.Version.Model, e.Sequence.Key())
	}
	if err := conn.Send(subject, e.ackSubject, envelope.EncodeIn); err != nil {
		e.retry(fmt.Errorf("the broker cannot be reached (%w)", err))
		return
	}
	e.queue.bell.Ring(conn, e.address)
	e.setState(sent)
}

// retry sends again after a pause that grows, with jitter so that no waiting step is always the first. e.mu is held.
func (e *entry) retry(obstacle error) {
	e.obstacle = obstacle
	e.setState(unsent)
	pause := firstRetry << min(e.retries, maxRetryDoublings)
	e.retries++
	time.AfterFunc(pause/2+rand.N(pause/2), e.sendIfUnsent)
}

// acknowledged takes the queue's answer to the publish.
func (e *entry) acknowledged(msg *nats.Msg) {
	var ack pubAck
	switch v := e.Version; {
	case broker.NoResponders(msg) && e.ToOwner():
		e.to.Fail(e.Sequence.Lost(v.Model))
	case broker.NoResponders(msg):
		e.queue.spawn(e.restoreQueue)
	case msg.Header.Get(wire.HeaderDisplaced) != "":
		e.displaced()
	case isRefusal(msg.Data) && json.Unmarshal(msg.Data, &ack) == nil && ack.Error != nil:
		if broker.Full(ack.Error) {
			e.foundFull(infer.Errorf(infer.QueueFull, "the queue of model %q is full (%s; it holds %d requests or %d bytes)",
				v.Model, ack.Error.Description, v.Queue.MaxRequests, v.Queue.MaxBytes))
		} else {
			e.refused(ack.Error)
		}
	default:
		e.mu.Lock()
		defer e.mu.Unlock()
		switch e.state {
		case sent:
			e.pubAck = msg.Data
			e.setState(queued)
		case closed:
			e.deleteQueued(msg.Data)
			e.queue.forget(e.id)
		}
	}
}

func (e *entry) restoreQueue() {
	err := e.queue.catalog.RestoreQueues(e.Version.Model)
	if err == nil {
		_, err = e.queue.catalog.Model(e.queue.ctx, e.Version.Model)
	}
	if err == nil {
		err = nats.ErrNoResponders
	}
	e.refused(err)
}

// refused decides between failing and trying again.
func (e *entry) refused(err error) {
	if infer.HasCode(err, infer.TooLarge) || infer.HasCode(err, infer.NotFound) || infer.HasCode(err, infer.QueueFull) && !e.WaitForRoom {
		e.to.Fail(err)
		e.queue.forget(e.id) // No acknowledgement will follow.
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.state < queued {
		e.retry(err)
	}
}

// receive passes a replica's frame on.
func (e *entry) receive(frame Frame) {
	if e.InSession() {
		e.mu.Lock()
		if e.state < taken {
			e.setState(taken)
		}
		e.mu.Unlock()
	}
	accepted := e.to.Receive(frame)
	switch {
	case !accepted:
		frame.Discard()
	case frame.Final && frame.Payload != nil:
		stored := frame // Only this copy moves to the heap.
		e.queue.spawn(func() { e.fetchAnswer(stored) })
	case frame.Final:
		e.to.Answer(frame.Frame)
	}
}

func (e *entry) Signal(signal wire.Signal) {
	signal.Inbox, signal.RequestID = e.queue.inbox, e.id
	if body, err := json.Marshal(signal); err == nil && !e.queue.conn.Cut() {
		_ = e.queue.conn.NATS.Publish(wire.SignalSubject(e.Version.Model), body)
	}
}

func (e *entry) Status() (arrived bool, obstacle error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state >= queued, e.obstacle
}

// Close leaves an answered request for its replica to delete, unless the answer may be to an earlier copy.
func (e *entry) Close(answered bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A message can be deleted only by the number in its acknowledgement, so the entry stays for that if it is still to come.
	awaitsAck := e.state == sent
	if !answered || e.resent {
		if e.state == queued {
			e.deleteQueued(e.pubAck)
		}
		e.deleteStored()
	}
	if !answered && e.state != unsent && e.Version.HearsLeaving() {
		e.Signal(wire.Signal{Stop: true})
	}
	e.setState(closed)
	e.setRelease(nil)

	q, id := e.queue, e.id
	if awaitsAck {
		time.AfterFunc(lateAckWait, func() { q.forget(id) })
	} else {
		q.forget(id)
	}
}

// deleteQueued frees the request's place in the queue. e.mu is held.
func (e *entry) deleteQueued(acknowledgement []byte) {
	var ack pubAck
	conn := e.queue.conn
	if !conn.Cut() && e.epoch == conn.Epoch() && json.Unmarshal(acknowledgement, &ack) == nil {
		_ = conn.NATS.PublishRequest(conn.InDomain(wire.DeleteSubject(infer.Live, e.Version.Model)), e.queue.inboxPrefix+"_withdrawn",
			fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, ack.Sequence))
	}
}
