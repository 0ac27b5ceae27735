package payload

import (
	"context"
	"math"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// perBucket is how many of its largest contents a bucket holds: a request, and a step's input beside the one before.
	perBucket = 3
	// growFrom is the size above which a bucket of 1 GiB no longer does that.
	growFrom = 1 << 30 / perBucket
	// AThird is the most that a reservation can leave to others.
	AThird = math.MaxInt64
)

// reservations is what one process has in a bucket, or is about to put there.
type reservations struct {
	mu     sync.Mutex // guards the rest
	total  int64
	owners map[string]int64
}

// reserve keeps one owner's backlog from taking all of the bucket. Content is accepted only if as much stays free
// after it as its owner already has there, so a busy model gets about half, the next half of the rest, and so on.
// An empty bucket accepts anything, and content beyond the bucket's whole size is left for the put to refuse.
func (b *Bucket) reserve(ctx context.Context, owner string, size, spare int64) (release func(), err error) {
	if err := b.Fit(ctx, size); err != nil {
		return nil, err
	}
	var used, limit int64
	err = b.attempt(ctx, func(ctx context.Context, s *store) error {
		stream, err := b.js.Stream(ctx, s.streamName)
		if err == nil {
			used, limit = int64(stream.CachedInfo().State.Bytes), stream.CachedInfo().Config.MaxBytes
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r := &b.reservations
	r.mu.Lock()
	defer r.mu.Unlock()
	used = max(used, r.total)
	if held := r.owners[owner]; used > 0 && size <= limit && limit-used-size < max(held, min(spare, limit/perBucket)) {
		return nil, infer.Errorf(infer.QueueFull, "bucket %s has no room for another %d bytes of model %q, which has %d there; %d of %d are taken",
			b.config.Bucket, size, owner, held, used, limit)
	}
	r.add(owner, size)
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.add(owner, -size)
	}), nil
}

func (r *reservations) add(owner string, size int64) {
	if r.owners == nil {
		r.owners = map[string]int64{}
	}
	r.total += size
	r.owners[owner] += size
	if r.owners[owner] == 0 {
		delete(r.owners, owner)
	}
}

// Fit enlarges a bucket for content above the default limit of requests, if the broker has the room.
func (b *Bucket) Fit(ctx context.Context, size int64) error {
	if size <= growFrom || b.config.MaxBytes <= 0 {
		return nil
	}
	err := b.attempt(ctx, func(ctx context.Context, s *store) error {
		stream, err := b.js.Stream(ctx, s.streamName)
		if err != nil {
			return err
		}
		if config := stream.CachedInfo().Config; config.MaxBytes > 0 && config.MaxBytes/perBucket < size {
			config.MaxBytes = perBucket * size
			_, _ = b.js.UpdateStream(ctx, config) // The content may fit as it is, and a put says so if not.
		}
		return nil
	})
	b.reopen()
	return err
}
