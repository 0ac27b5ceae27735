// Package direct is where the two ends of the direct lane meet. The lane takes a live request straight to a replica
// that has room for it, so that the model's queue holds only a backlog and costs nothing while there is none.
//
// The caller's end is transport.Direct, and the replica's is in package worker. Within one process they use the
// interfaces here, and tensors pass by pointer. Between processes the same things travel as core NATS messages,
// which package wire defines: the replica's room, a request, its frames or refusal, and its caller's signals.
//
// # Room
//
// A replica has room for what it can finish in some tens of milliseconds, or for one request on each idle instance of a
// slow model. From that it takes what already waits, both in the replica and in the queue, so a backlog closes the
// lane. Room is a forecast and not a reservation: all callers hear of the same room, and the replica declines what no
// longer fits. So nothing has to be given back when a caller dies, and no word that is lost can leave room unused for long.
//
// A caller picks the replica that has the least part of its room in use. A slow replica has less room and frees it
// later, so it gets less. One in the caller's process wins only a tie, so it cannot hide idle ones elsewhere.
//
// # The queue is the way out
//
// The caller keeps a request until it is answered, and queues it whenever the lane fails it: if no replica has room,
// if the one it chose declines, if that one falls silent, or if a message is lost. A replica also declines requests that
// it has accepted but not begun, once it sees that they would wait long. So every hard case is the queue's, as it
// is without the lane. Requests that must never run twice or out of order never take the lane, nor do tasks.
//
// # Streams
//
// A generator's stream takes the lane as any request does, until its replica's first frame says that it has begun. From
// then on the lane only carries frames and signals, and never queues it. Its session watches it, as it does one from the queue.
//
// # Conversations
//
// A later turn of a conversation first asks for the room of the replica that ran the turn before, and goes there if that
// has any. Otherwise it is a request like any other. Package affinity explains how turns are named.
//
// # Memory
//
// Within a process, a request's tensors and an answer's belong to nobody alone. Nothing may write to them or reuse
// their memory, even after the call has ended, since a run that was withdrawn may still read them. Between the
// processes of one host, large tensors go through shared memory, and the message has their handle.
package direct

import (
	"slices"
	"sync"

	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Replica is the replica's end of the lane for one model. Its methods never block, and never call a Caller on their own stack.
type Replica interface {
	// Room is what the replica would say of a version now.
	Room(version int) wire.Room
	// Take reports whether the replica accepts a request, which the inbox and its ID name from then on.
	Take(version int, inbox string, request infer.Request, from Caller) bool
	// Withdraw says that nobody waits for a request any more.
	Withdraw(inbox, requestID string)
	// Signal says how far the caller of a stream has read.
	Signal(signal wire.Signal)
}

// Caller is the caller's end of one request that a Replica has taken.
type Caller interface {
	// Reply is called with no lock of the worker held. It gets a frame that declines, or else the answer, or
	// a stream's responses in order and its final frame. Heartbeats may come at any time, also during another call.
	Reply(frame wire.Frame)
}

// Process lists the replicas that the services of one process share. They must all be in the same mesh.
type Process struct {
	// Memory carries large tensors to and from the other processes of this host.
	Memory shm.Exchange

	id string

	mu sync.RWMutex // guards replicas, whose slices are never changed
	// replicas has more than one for a model only while that moves between services.
	replicas map[string][]Replica
}

// NewProcess returns one without replicas.
func NewProcess() *Process { return &Process{id: nuid.Next(), replicas: map[string][]Replica{}} }

// ID lets a replica recognize the callers that need no NATS to reach it.
func (p *Process) ID() string { return p.id }

// Add lists a replica of a model until remove is called.
func (p *Process) Add(model string, replica Replica) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replicas[model] = append(slices.Clone(p.replicas[model]), replica)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.replicas[model] = slices.DeleteFunc(slices.Clone(p.replicas[model]), func(r Replica) bool { return r == replica })
		if len(p.replicas[model]) == 0 {
			delete(p.replicas, model)
		}
	}
}

// Replicas returns those of a model. The slice must not be changed.
func (p *Process) Replicas(model string) []Replica {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.replicas[model]
}

// HeaderRetried marks a queued request that an engine has already failed on the direct lane. No replica hands it back again.
const HeaderRetried = "Jetinfer-Retried"
