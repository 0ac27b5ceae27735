package registry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// These begin the keys of leases. The bucket's other keys are models' names, which have no "=".
	uploadLeases = "=upload."
	sweepLeases  = "=sweep."

	renewInterval = wire.LeaseTime / 6
	leasePoll     = 50 * time.Millisecond
)

// lease shows other processes that this one is at work on the stored files. It lapses soon after its holder has died.
type lease struct {
	js     jetstream.JetStream
	bucket jetstream.KeyValue
	key    string
	value  []byte
	// alive ends with the first renewal that fails, or with release.
	alive    context.Context
	end      context.CancelCauseFunc
	renewing sync.WaitGroup

	mu       sync.Mutex // guards revision
	revision uint64
}

func (r *Registry) takeLease(ctx context.Context, kind, value string) (*lease, error) {
	l := &lease{js: r.conn.JS, key: kind + nuid.Next(), value: []byte(value)}
	var err error
	l.bucket, err = broker.OpenKeyValue(ctx, l.js, wire.LeasesBucket())
	if err == nil {
		l.revision, err = l.bucket.Put(ctx, l.key, l.value)
	}
	if err != nil {
		return nil, fmt.Errorf("taking a lease on the stored files: %w", err)
	}
	l.alive, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	l.renewing.Go(func() {
		for broker.Sleep(l.alive, renewInterval) == nil {
			if err := l.renew(l.alive); err != nil {
				l.end(fmt.Errorf("keeping a lease on the stored files: %w", err))
			}
		}
	})
	return l, nil
}

// renew succeeds only if the lease has been held without a break.
func (l *lease) renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, wire.LeaseTime-renewInterval)
	defer cancel()
	revision, err := l.bucket.Update(ctx, l.key, l.value, l.revision)
	if err == nil {
		l.revision = revision
	}
	return err
}

func (l *lease) release() {
	l.end(nil)
	l.renewing.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), wire.LeaseTime)
	defer cancel()
	_ = l.bucket.Delete(ctx, l.key) // Otherwise it lapses.
}

// others returns the values of the leases of a kind. It asks the stream's leader, where a listing of keys may come from a follower.
func (l *lease) others(ctx context.Context, kind string) ([]string, error) {
	stream, err := l.js.Stream(ctx, "KV_"+l.bucket.Bucket())
	if err != nil {
		return nil, err
	}
	subjects := "$KV." + l.bucket.Bucket() + "."
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subjects+kind+"*"))
	if err != nil {
		return nil, err
	}
	var values []string
	for subject := range info.State.Subjects {
		entry, err := l.bucket.Get(ctx, strings.TrimPrefix(subject, subjects))
		if errors.Is(err, jetstream.ErrKeyNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		values = append(values, string(entry.Value()))
	}
	return values, nil
}

func (l *lease) awaitNone(ctx context.Context, kind string) error {
	for {
		others, err := l.others(ctx, kind)
		if err != nil {
			return fmt.Errorf("reading the leases on the stored files: %w", err)
		}
		if len(others) == 0 {
			return nil
		}
		if err := broker.Sleep(ctx, leasePoll); err != nil {
			return err
		}
	}
}
