// Package transport carries live requests to replicas and their replies back.
//
// Package call decides whether a request is accepted and when it is over. A Transport decides how it travels.
// Queue is the one that goes through JetStream, and Direct the one that goes past it while a replica has room. A transport
// can also wrap another, to answer some requests by itself or to see the replies, by passing on a Receiver of its own.
//
// # Lock order
//
// These are all the locks on the caller's side of a live request. One that is held allows only those below it.
//
//	call.Call.mu   one call and its session
//	passage.mu     that call on the direct lane
//	entry.mu       that call's place in the queue
//	call.Caller.mu, Queue.mu, Direct.mu, and the locks of other packages, none of which calls back
//
// Requests go down this list, and replies come up against it. So a call may hold its lock
// while it uses Transport and Delivery, and a transport must hold none while it uses Receiver.
package transport

import (
	"context"
	"errors"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// ErrLost is given to Receiver.Fail for a request that may or may not have run, and that the transport must not send again.
var ErrLost = errors.New("the link to the broker was cut, or the broker lost it")

// Transport is a way to the replicas of any model.
type Transport interface {
	// Send begins to deliver a request, and keeps trying until the Delivery is closed. It must not block or
	// change the request. Neither it nor a method of the Delivery may call the receiver on its own stack.
	Send(request *Request, to Receiver) Delivery
}

// Request is a live request that has been checked and accepted. Its ID is the transport's to choose.
type Request struct {
	infer.Request
	Version *spec.Version
	Began   time.Time
	// Sequence has no ID for a model without sequences.
	Sequence infer.Sequence
	// PreviousTurn is what affinity.Mark has returned for it.
	PreviousTurn string
	// WaitForRoom has the transport try again where it would fail with QueueFull.
	WaitForRoom bool
	// Again is set once a replica has failed the request. It is then left to the queue, from which the healthy ones take it.
	Again bool
	// BeforeSend, if set, must be called before each try. It may be called with any lock held.
	BeforeSend func()
	// Gauges are the model's. The transport counts the request as Pending until a queue or a replica has it.
	Gauges *status.Gauges
}

// InSession reports whether a transport must leave it to the Receiver whether the request is ever sent again.
func (r *Request) InSession() bool { return r.Version.InSession(&r.Request) }

// ToOwner reports whether the request continues a sequence, and so can go only to the replica that holds its state.
func (r *Request) ToOwner() bool { return r.Version.KeepsState() && !r.Sequence.Start }

// Receiver takes what comes back for one request. It ignores whatever follows the first Answer or Fail.
type Receiver interface {
	// Receive is given every frame in the order of arrival, before its payload is fetched. If it
	// accepts a final frame, Answer follows. If it accepts another, it must discard the payload.
	Receive(frame Frame) (accepted bool)
	// Answer is given the final frame with its outputs.
	Answer(frame wire.Frame)
	// Fail says that no answer will come.
	Fail(err error)
}

// Delivery is a request on its way.
type Delivery interface {
	// Signal tells the replica how a session's caller is doing. It may be lost: another follows, or silence says the same.
	Signal(signal wire.Signal)
	// Status reports whether a queue or a replica has the request, and what last kept it from getting there.
	Status() (arrived bool, obstacle error)
	// Close must be called exactly once. Unless the request was answered, it is withdrawn so that it is not computed.
	Close(answered bool)
}

// Frame is a reply as it arrives.
type Frame struct {
	wire.Frame
	// Payload stands for outputs that were too large to come with the frame. Otherwise it is nil.
	Payload Payload
}

// Payload is outputs that take no memory in this process until they are fetched.
type Payload interface {
	Fetch(ctx context.Context) ([]tensor.Tensor, error)
	Discard()
}

// Large reports whether the producer of a stream waits for this response to be read before it sends another.
func (f Frame) Large() bool {
	return f.Payload != nil || tensor.DataSize(f.Outputs) > wire.MaxMessageSize
}

// Discard frees the frame's payload, if it has one.
func (f Frame) Discard() {
	if f.Payload != nil {
		f.Payload.Discard()
	}
}
