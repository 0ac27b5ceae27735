// Package payload keeps what is too large for a message in JetStream object stores.
package payload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// An object store sends a whole object without waiting, and one large put
// overruns the stream's inbound queue. So content is stored as a series of
// objects, NAME/0, NAME/1 and so on, and few are sent at once.
const (
	partSize      = 8 << 20
	chunkSize     = 512 << 10
	maxTransfers  = 4
	partTimeout   = 10 * time.Second
	deleteTimeout = 5 * time.Second
)

// Bucket is an object store that is created on first use, and again after it has vanished.
type Bucket struct {
	conn         *broker.Conn
	js           jetstream.JetStream
	config       jetstream.ObjectStoreConfig
	transfers    chan struct{}
	reservations reservations

	mu     sync.Mutex // guards opened
	opened *store
}

// NewBucket does not touch the broker.
func NewBucket(conn *broker.Conn, config jetstream.ObjectStoreConfig) *Bucket {
	return &Bucket{conn: conn, js: conn.Bulk, config: config, transfers: make(chan struct{}, maxTransfers)}
}

// Objects returns the object store itself, for objects that are not in parts.
func (b *Bucket) Objects(ctx context.Context) (jetstream.ObjectStore, error) { return b.open(ctx) }

func (b *Bucket) open(ctx context.Context) (*store, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opened == nil || b.opened.outdated(ctx) {
		opened, err := openStore(ctx, b.js, b.config)
		if err != nil {
			return nil, fmt.Errorf("opening bucket %s: %w", b.config.Bucket, err)
		}
		b.opened = opened
	}
	return b.opened, nil
}

func (b *Bucket) reopen() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opened = nil
}

// transfer is attempt for what moves content, and waits while too many others do.
func (b *Bucket) transfer(ctx context.Context, do func(context.Context, *store) error) error {
	select {
	case b.transfers <- struct{}{}:
		defer func() { <-b.transfers }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return b.attempt(ctx, do)
}

// attempt runs one bounded operation on the store. If the store has vanished,
// as one in memory does when the broker restarts, it is created anew for a second try.
func (b *Bucket) attempt(ctx context.Context, do func(context.Context, *store) error) error {
	// A put must not go on under a new leader: the library would send refused chunks again, in any order.
	return b.conn.Exchange(ctx, "OBJ_"+b.config.Bucket, partTimeout, func(ctx context.Context) error { return b.reopening(ctx, do) })
}

func (b *Bucket) reopening(ctx context.Context, do func(context.Context, *store) error) error {
	for attempt := 0; ; attempt++ {
		s, err := b.open(ctx)
		if err != nil {
			return err
		}
		err = do(ctx, s)
		if errors.Is(err, nats.ErrNoResponders) {
			b.reopen() // A server that lagged may have told the handle to read directly, which a bucket with copies ignores.
		}
		if err == nil || attempt > 0 {
			return err
		}
		if _, gone := b.js.Stream(ctx, s.streamName); !errors.Is(gone, jetstream.ErrStreamNotFound) {
			return err
		}
		b.reopen()
	}
}

// Put stores size bytes of content. After an error, nothing of it is left. A
// bucket without room gives QueueFull, and one that never could have it TooLarge.
func (b *Bucket) Put(ctx context.Context, name string, content io.ReaderAt, size int64) error {
	for part := range parts(size) {
		if err := ctx.Err(); err != nil {
			b.Delete(ctx, name, part*partSize)
			return err
		}
		// A put that is cancelled midway cannot clean up, and leaves chunks that no name leads to.
		err := b.transfer(context.WithoutCancel(ctx), func(ctx context.Context, s *store) error {
			if err := s.checkSize(size); err != nil {
				return err
			}
			meta := jetstream.ObjectMeta{Name: partName(name, part), Opts: &jetstream.ObjectMetaOptions{ChunkSize: b.chunkSize()}}
			_, err := s.Put(ctx, meta, io.NewSectionReader(content, part*partSize, min(partSize, size-part*partSize)))
			return err
		})
		if err == nil {
			continue
		}
		b.Delete(ctx, name, (part+1)*partSize)
		return b.putError(err, size)
	}
	return nil
}

func (b *Bucket) putError(err error, size int64) error {
	if broker.Full(err) {
		return infer.Errorf(infer.QueueFull, "the broker has no room for another %d bytes in bucket %s%s", size, b.config.Bucket, infer.Details(err))
	}
	return fmt.Errorf("storing %d bytes in bucket %s: %w", size, b.config.Bucket, err)
}

// chunkSize is the size of the messages that objects are sent in.
func (b *Bucket) chunkSize() uint32 { return uint32(min(chunkSize, b.js.Conn().MaxPayload()/2)) }

// Get writes the content that Put stored. Missing content wraps jetstream.ErrObjectNotFound.
func (b *Bucket) Get(ctx context.Context, name string, size int64, to io.Writer) error {
	for part := range parts(size) {
		err := b.transfer(ctx, func(ctx context.Context, s *store) error {
			return s.read(ctx, partName(name, part), to)
		})
		if err != nil {
			return fmt.Errorf("reading %s from bucket %s: %w", name, b.config.Bucket, err)
		}
	}
	return nil
}

// Has reports whether all of the content is stored.
func (b *Bucket) Has(ctx context.Context, name string, size int64) (bool, error) {
	s, err := b.open(ctx)
	for part := int64(0); part < parts(size) && err == nil; part++ {
		_, err = s.GetInfo(ctx, partName(name, part))
	}
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Delete is Purge for callers that can do nothing about a failure. It goes on
// after ctx has ended, and what it misses expires or is swept.
func (b *Bucket) Delete(ctx context.Context, name string, size int64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	_ = b.Purge(ctx, name, size)
}

// Purge removes whatever is stored of content that has at most size bytes. Size may be only a sender's
// word, so the first missing part ends the search. The last part goes first, which leaves no gap if it is cut short.
func (b *Bucket) Purge(ctx context.Context, name string, size int64) error {
	s, err := b.open(ctx)
	if err != nil {
		return err
	}
	var objects []*jetstream.ObjectInfo
	for part := range parts(size) {
		object, err := s.GetInfo(ctx, partName(name, part))
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			break
		} else if err != nil {
			return err
		}
		objects = append(objects, object)
	}
	for _, object := range slices.Backward(objects) {
		if err := s.purge(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// Sweep deletes what is older than minAge and either was left half stored by a
// killed process, or is content that wanted does not accept.
func (b *Bucket) Sweep(ctx context.Context, minAge time.Duration, wanted func(name string) bool) error {
	s, err := b.open(ctx)
	if err != nil {
		return err
	}
	objects, err := s.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return fmt.Errorf("listing bucket %s: %w", b.config.Bucket, err)
	}
	for _, object := range objects {
		if time.Since(object.ModTime) < minAge || wanted(object.Name[:max(strings.LastIndex(object.Name, "/"), 0)]) {
			continue
		}
		if err := s.purge(ctx, object); err != nil {
			return fmt.Errorf("sweeping bucket %s: %w", b.config.Bucket, err)
		}
	}
	return s.purgeStrayChunks(ctx, b.config.Bucket, objects, minAge)
}

func parts(size int64) int64 { return (size + partSize - 1) / partSize }

func partName(name string, part int64) string { return name + "/" + strconv.FormatInt(part, 10) }
