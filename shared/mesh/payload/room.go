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
	// AThird is the most that a claim can leave to others.
	AThird = math.MaxInt64
)

// claims is what one process has in a bucket, or is about to put there.
type claims struct {
	mu     sync.Mutex // guards the rest
	total  int64
	owners map[string]int64
}

// claim keeps one owner's backlog from taking all of the bucket.
func (b *Bucket) claim(ctx context.Context, owner string, size, spare int64) (release func(), err error) {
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
	c := &b.claims
	c.mu.Lock()
	defer c.mu.Unlock()
	used = max(used, c.total)
	if held := c.owners[owner]; used > 0 && size <= limit && limit-used-size < max(held, min(spare, limit/perBucket)) {
		return nil, infer.Errorf(infer.QueueFull, "bucket %s has no room for another %d bytes of model %q, which has %d there; %d of %d are taken",
			b.config.Bucket, size, owner, held, used, limit)
	}
	c.add(owner, size)
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.add(owner, -size)
	}), nil
}

func (c *claims) add(owner string, size int64) {
	if c.owners == nil {
		c.owners = map[string]int64{}
	}
	c.total += size
	if c.owners[owner] += size; c.owners[owner] == 0 {
		delete(c.owners, owner)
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
