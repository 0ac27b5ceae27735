package transport

import (
	"context"
	"errors"

	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

var errNoSharedRoom = errors.New("the shared memory is full")

// share replaces a request's inputs with their handle.
func (d *Direct) share(request *wire.Request) error {
	handle, ok := d.process.Memory.Put(request.Inputs)
	if !ok {
		return errNoSharedRoom
	}
	request.Stored, request.Inputs = wire.Stored{Name: handle, Size: int64(tensor.BinarySize(request.Inputs))}, nil
	return nil
}

// sharedOutputs is a Payload in a replica's shared memory.
type sharedOutputs struct {
	memory *shm.Exchange
	handle string
}

func (d *Direct) withPayload(frame wire.Frame) Frame {
	if shm.IsHandle(frame.Stored.Name) {
		return Frame{frame, sharedOutputs{&d.process.Memory, frame.Stored.Name}}
	}
	return d.queue.withPayload(frame)
}

func (s sharedOutputs) Fetch(context.Context) ([]tensor.Tensor, error) {
	return s.memory.Take(s.handle)
}

func (s sharedOutputs) Discard() { s.memory.Discard(s.handle) }
