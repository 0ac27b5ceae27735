package task

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	reserveBlockSize = 256 << 10
	// reserveTrust is how long a reserve that was whole is taken to be so.
	reserveTrust = 500 * time.Millisecond
)

// reserve keeps a full broker from stalling for ever. A task must write its record
// before it can leave the queue, and a client cannot ask how much storage is left. So
// some is held by filler: accepted tasks may take it, and new ones are refused until it is back.
type reserve struct {
	js jetstream.JetStream

	mu      sync.Mutex // guards wholeAt, and lets one goroutine at a time change the stream
	wholeAt time.Time
}

// fill makes the reserve whole, or fails as the broker does when it is full.
func (r *reserve) fill(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.wholeAt) < reserveTrust {
		return nil
	}
	stream, err := r.js.Stream(ctx, wire.ReserveStream)
	if err != nil {
		return err
	}
	for range wire.ReserveBlocks - int(stream.CachedInfo().State.Msgs) {
		block := make([]byte, min(reserveBlockSize, r.js.Conn().MaxPayload()))
		if _, err := r.js.Publish(ctx, wire.ReserveSubject, block); err != nil {
			return err
		}
	}
	r.wholeAt = time.Now()
	return nil
}

// doubt has the next fill look again.
func (r *reserve) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wholeAt = time.Time{}
}

// spend frees one block, and reports whether there was one.
func (r *reserve) spend(ctx context.Context) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wholeAt = time.Time{}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := r.js.Stream(ctx, wire.ReserveStream)
	if err != nil || stream.CachedInfo().State.Msgs == 0 {
		return false
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(stream.CachedInfo().State.FirstSeq+1)) == nil
}
