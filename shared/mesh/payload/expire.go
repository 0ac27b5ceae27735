package payload

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// StopAging takes the time to live off a bucket that was created with the given one, so that only Expire removes objects.
func (b *Bucket) StopAging(ctx context.Context, age time.Duration) error {
	return b.attempt(ctx, func(ctx context.Context, s *store) error {
		stream, err := s.js.Stream(ctx, s.streamName)
		if err != nil {
			return err
		}
		config := stream.CachedInfo().Config
		if config.MaxAge != age {
			return nil
		}
		config.MaxAge = 0
		_, err = s.js.UpdateStream(ctx, config)
		return err
	})
}

// Expire removes all that was written more than age ago by the broker's clock, as a time to live would, tombstones and
// stray chunks included. If there is any, it first asks for a time to count from instead, which may be earlier than now.
func (b *Bucket) Expire(ctx context.Context, age time.Duration, from func(now time.Time) (time.Time, error)) error {
	s, err := b.open(ctx)
	if err != nil {
		return err
	}
	stream, err := s.js.Stream(ctx, s.streamName)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	if info.State.Msgs == 0 || info.TimeStamp.Sub(info.State.FirstTime) < age {
		return nil
	}
	start, err := from(info.TimeStamp)
	if err != nil {
		return err
	}
	// Times rise with sequence numbers, so bisection finds the first message to keep.
	keep, end := info.State.FirstSeq, info.State.LastSeq+1
	for keep < end {
		middle := keep + (end-keep)/2
		next, err := stream.GetMsg(ctx, middle, jetstream.WithGetMsgSubject("$O."+b.config.Bucket+".>"))
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		if err == nil && start.Sub(next.Time) >= age {
			keep = next.Sequence + 1
		} else {
			end = middle
		}
	}
	if keep == info.State.FirstSeq {
		return nil
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(keep))
}
