package payload

import (
	"context"
	"fmt"
	"io"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// headerRoom is left in each message for NATS headers.
const headerRoom = 8 << 10

// Room is the size of the largest body that can travel in one message.
func Room(conn *broker.Conn) int {
	return min(wire.MaxMessageSize, int(conn.NATS.MaxPayload())) - headerRoom
}

// Fits reports whether a body of the given size can.
func Fits(conn *broker.Conn, size int) bool { return size <= Room(conn) }

// PutTensors stores tensors under a name that is new.
func (b *Bucket) PutTensors(ctx context.Context, name string, tensors []tensor.Tensor) (wire.Stored, error) {
	content, stored := pieces(tensor.BinaryPieces(nil, tensors)), wire.Stored{Name: name}
	for _, piece := range content {
		stored.Size += int64(len(piece))
	}
	if err := b.Put(ctx, stored.Name, content, stored.Size); err != nil {
		return wire.Stored{}, err
	}
	return stored, nil
}

// pieces reads as its slices in a row.
type pieces [][]byte

func (p pieces) ReadAt(into []byte, offset int64) (n int, err error) {
	for _, piece := range p {
		skipped := min(offset, int64(len(piece)))
		offset -= skipped
		n += copy(into[n:], piece[skipped:])
		if n == len(into) {
			return n, nil
		}
	}
	return n, io.EOF
}

// ReserveAndPut is PutTensors for a bucket that all models share. It gives QueueFull unless as much stays free as the
// model holds through this process, and spare bytes at least. The tensors count as the model's until release is called.
func (b *Bucket) ReserveAndPut(ctx context.Context, model, name string, tensors []tensor.Tensor, spare int64) (stored wire.Stored, release func(), err error) {
	release, err = b.reserve(ctx, model, int64(tensor.BinarySize(tensors)), spare)
	if err != nil {
		return stored, nil, err
	}
	stored, err = b.PutTensors(ctx, name, tensors)
	if err != nil {
		release()
		return stored, nil, err
	}
	return stored, release, nil
}

// GetTensors reads what PutTensors stored.
func (b *Bucket) GetTensors(ctx context.Context, stored wire.Stored) ([]tensor.Tensor, error) {
	content := &buffer{promised: stored.Size}
	if err := b.Get(ctx, stored.Name, stored.Size, content); err != nil {
		return nil, err
	}
	tensors, _, err := tensor.CutBinary(content.bytes)
	if err != nil {
		return nil, fmt.Errorf("reading %s from bucket %s: %w", stored.Name, b.config.Bucket, err)
	}
	return tensors, nil
}

// DeleteTensors removes what PutTensors stored. It does nothing for the zero Stored.
func (b *Bucket) DeleteTensors(ctx context.Context, stored wire.Stored) {
	if stored.Name != "" {
		b.Delete(ctx, stored.Name, stored.Size)
	}
}
