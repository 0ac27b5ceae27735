package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A stream gives out its messages in order, so each priority and key has a subqueue, and replicas choose among those. A
// consumer and open pulls for every priority, key and model would cost a mesh dearly while it is idle. So a subqueue has
// a consumer only if it was used lately, and replicas pull from it only while it has work:
//
//   - Whoever publishes to one rings a Bell, and each replica's Roster then lists it, until it has been empty for a while.
//   - The messages are the truth, and a bell only spares the wait. A Roster also surveys the streams: at its start, whenever
//     it may have missed a bell, and now and then. A caller rings again for as long as its live request waits.
//   - A task's consumer is made before the task is stored, so the consumers count all tasks even with no replica. That
//     of live requests is made by the first replica to hear of it, so that no call waits for a second exchange with the broker.

// Address names one subqueue in the mesh.
type Address struct {
	Lane  infer.Lane
	Model string
	wire.Subqueue
}

// Source is the subqueue's consumer.
func (a Address) Source() Source {
	return Source{Stream: wire.StreamName(a.Lane, a.Model), Consumer: a.ConsumerName()}
}

// Open makes the subqueue's consumer if it is missing, and returns its state.
func (a Address) Open(ctx context.Context, js jetstream.JetStream) (*jetstream.ConsumerInfo, error) {
	consumer, err := consumerIfMissing(ctx, js, a.Source().Stream, a.Consumer(a.Lane, a.Model))
	if err != nil {
		return nil, fmt.Errorf("opening consumer %s of stream %s: %w", a.ConsumerName(), a.Source().Stream, err)
	}
	return consumer.CachedInfo(), nil
}

// TooMany reports whether Open failed because the stream has as many consumers as the broker allows.
func TooMany(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == jetstream.JSErrCodeMaximumConsumersLimit
}

// Unused is how long a consumer has been empty at least, as far as its state tells.
func Unused(consumer *jetstream.ConsumerInfo) time.Duration {
	if unsettled(consumer) > 0 {
		return 0
	}
	last := consumer.Created
	for _, at := range []*time.Time{consumer.Delivered.Last, consumer.AckFloor.Last} {
		if at != nil && at.After(last) {
			last = *at
		}
	}
	return consumer.TimeStamp.Sub(last)
}

// Sources lists a version's consumers in a lane, the plain one first.
// It asks for their names, since a cluster leaves a consumer that has no leader out of a listing of their states.
func Sources(ctx context.Context, js jetstream.JetStream, lane infer.Lane, v *spec.Version) ([]Source, error) {
	sources := []Source{LaneSource(lane, v)}
	stream, err := js.Stream(ctx, sources[0].Stream)
	if err == nil {
		names := stream.ConsumerNames(ctx)
		for name := range names.Name() {
			if s, ok := wire.SubqueueOfConsumer(name); ok && s.Version == v.Number && !s.Plain() {
				sources = append(sources, Address{lane, v.Model, s}.Source())
			}
		}
		err = names.Err()
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return sources, fmt.Errorf("listing the consumers of stream %s: %w", sources[0].Stream, err)
	}
	return sources, nil
}

// Counts says how many messages each subqueue of a stream has. That is cheap for live requests. Each task has a subject of its own, which the broker then lists.
func Counts(ctx context.Context, js jetstream.JetStream, name string) (map[wire.Subqueue]int64, error) {
	var info *jetstream.StreamInfo
	stream, err := js.Stream(ctx, name)
	if err == nil && stream.CachedInfo().State.Msgs > 0 {
		info, err = stream.Info(ctx, jetstream.WithSubjectFilter(">"))
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("counting the messages of stream %s: %w", name, err)
	}
	counts := map[wire.Subqueue]int64{}
	if info == nil {
		return counts, nil
	}
	for subject, count := range info.State.Subjects {
		if s, ok := wire.SubqueueOfSubject(subject); ok {
			counts[s] += int64(count)
		}
	}
	return counts, nil
}

// Bell tells replicas of subqueues that have work. The zero value is ready for use.
type Bell struct {
	mu sync.Mutex // guards the rest
	// rung has the subqueues that were announced after since.
	rung  map[Address]bool
	since time.Time
}

// Ring does not block, and mostly sends nothing: a replica that has heard of a subqueue pulls from it for far longer than wire.BellInterval.
func (b *Bell) Ring(conn *broker.Conn, a Address) {
	if a.Plain() || conn.Cut() {
		return
	}
	b.mu.Lock()
	if time.Since(b.since) > wire.BellInterval {
		b.rung, b.since = map[Address]bool{}, time.Now()
	}
	rung := b.rung[a]
	b.rung[a] = true
	b.mu.Unlock()
	if !rung {
		_ = conn.NATS.Publish(wire.BellSubject(a.Lane, a.Model), []byte(a.Name())) // A survey makes up for its loss.
	}
}
