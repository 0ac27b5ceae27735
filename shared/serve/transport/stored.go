package transport

import (
	"context"

	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// storeInputs puts inputs that are too large for a message in the bucket, and then sends the request with their name.
func (e *entry) storeInputs() {
	ctx, cancel := context.WithDeadline(e.queue.ctx, e.Due())
	defer cancel()
	var spare int64
	if !e.WaitForRoom {
		spare = int64(tensor.DataSize(e.Inputs)) // Or outside callers could leave no room for the calls that their requests cause.
	}
	stored, release, err := e.queue.requests.ReserveAndPut(ctx, e.Version.Model, nuid.Next(), e.Inputs, spare)
	if err != nil {
		e.refused(err)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stored = stored
	if e.state == closed {
		release()
		e.deleteStored()
	} else {
		e.setRelease(release)
		e.send()
	}
}

// setRelease ends the entry's earlier reservation in the bucket. e.mu is held.
func (e *entry) setRelease(release func()) {
	if e.release != nil {
		e.release()
	}
	e.release = release
}

// deleteStored is called with e.mu held.
func (e *entry) deleteStored() {
	if q, stored := e.queue, e.stored; stored.Name != "" {
		e.stored = wire.Stored{}
		q.spawn(func() { q.requests.DeleteTensors(q.ctx, stored) })
	}
}

// fetchAnswer completes a final frame whose outputs are in the bucket.
func (e *entry) fetchAnswer(frame Frame) {
	defer e.queue.replies.DeleteTensors(e.queue.ctx, frame.Stored)
	e.setFetching(true)
	defer e.setFetching(false)
	outputs, err := frame.Payload.Fetch(e.queue.ctx)
	if err != nil {
		e.resend() // The broker restarted with the reply in its memory.
		return
	}
	frame.Outputs = outputs
	e.to.Answer(frame.Frame)
}

// storedOutputs is a Payload in the bucket of replies.
type storedOutputs struct {
	queue  *Queue
	stored wire.Stored
}

func (q *Queue) withPayload(frame wire.Frame) Frame {
	if frame.Stored.Name == "" {
		return Frame{Frame: frame}
	}
	return Frame{frame, storedOutputs{q, frame.Stored}}
}

func (s storedOutputs) Fetch(ctx context.Context) ([]tensor.Tensor, error) {
	return s.queue.replies.GetTensors(ctx, s.stored)
}

func (s storedOutputs) Discard() {
	s.queue.spawn(func() { s.queue.replies.DeleteTensors(s.queue.ctx, s.stored) })
}
