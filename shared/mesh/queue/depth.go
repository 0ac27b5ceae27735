package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Depth is JetStream's account of one queue.
type Depth struct {
	// Undelivered messages have not been given to a replica yet.
	Undelivered int64
	// Unsettled messages have been: they are running, or were handed back.
	Unsettled int64
	Bytes     int64
	// Received counts the messages that the queue has ever taken.
	Received uint64
	// Oldest is when the oldest message arrived, and zero for an empty queue.
	Oldest time.Time
}

// Plus is the depth of two queues taken as one.
func (d Depth) Plus(other Depth) Depth {
	if d.Oldest.IsZero() || !other.Oldest.IsZero() && other.Oldest.Before(d.Oldest) {
		d.Oldest = other.Oldest
	}
	d.Undelivered += other.Undelivered
	d.Unsettled += other.Unsettled
	d.Bytes += other.Bytes
	return d
}

// Depths measures every queue, by stream name. It costs one
// listing of streams, and two requests for each queue that is not empty.
func Depths(ctx context.Context, js jetstream.JetStream) (map[string]Depth, error) {
	depths := map[string]Depth{}
	streams := js.ListStreams(ctx)
	for stream := range streams.Info() {
		if !wire.IsQueue(stream.Config.Name) {
			continue
		}
		depth := Depth{Bytes: int64(stream.State.Bytes), Received: stream.State.LastSeq}
		if stream.State.Msgs > 0 {
			depth.Oldest = stream.State.FirstTime
		}
		depths[stream.Config.Name] = depth
	}
	if err := streams.Err(); err != nil {
		return nil, fmt.Errorf("listing streams: %w", err)
	}
	for name, depth := range depths {
		if depth.Oldest.IsZero() {
			continue
		}
		consumers, err := listConsumers(ctx, js, name)
		if err != nil {
			return nil, err
		}
		for _, consumer := range consumers {
			depth.Undelivered += int64(consumer.NumPending)
			depth.Unsettled += int64(consumer.NumAckPending)
		}
		depths[name] = depth
	}
	return depths, nil
}

// Backlog counts the messages in a lane that are waiting for, or running on, one version.
func Backlog(ctx context.Context, js jetstream.JetStream, lane infer.Lane, v *spec.Version) (int64, error) {
	return SourceBacklog(ctx, js, LaneSource(lane, v))
}

// SourceBacklog counts the messages of a consumer that are not settled yet.
func SourceBacklog(ctx context.Context, js jetstream.JetStream, source Source) (int64, error) {
	consumer, err := js.Consumer(ctx, source.Stream, source.Consumer)
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("reading consumer %s of stream %s: %w", source.Consumer, source.Stream, err)
	}
	info := consumer.CachedInfo()
	if count := unsettled(info); count > 0 || strings.HasPrefix(source.Stream, wire.StreamName(infer.Live, "")) {
		return count, nil
	}
	// The broker acknowledges a publish before it tells the consumer, whose count can thus miss a task that is accepted.
	// So the stream is asked too, except in the live lane, which workers count often.
	stream, err := js.Stream(ctx, source.Stream)
	if err == nil {
		_, err = stream.GetMsg(ctx, info.Delivered.Stream+1, jetstream.WithGetMsgSubject(info.Config.FilterSubject))
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("reading stream %s: %w", source.Stream, err)
	}
	return 1, nil
}

// TotalBacklog is Backlog over all lanes.
func TotalBacklog(ctx context.Context, js jetstream.JetStream, v *spec.Version) (int64, error) {
	var total int64
	for _, lane := range Lanes() {
		backlog, err := Backlog(ctx, js, lane, v)
		if err != nil {
			return 0, err
		}
		total += backlog
	}
	return total, nil
}

// LastDelivered returns the highest sequence number that any consumer of a stream has delivered.
func LastDelivered(ctx context.Context, js jetstream.JetStream, stream string) (uint64, error) {
	consumers, err := listConsumers(ctx, js, stream)
	var last uint64
	for _, consumer := range consumers {
		last = max(last, consumer.Delivered.Stream)
	}
	return last, err
}

func unsettled(consumer *jetstream.ConsumerInfo) int64 {
	return int64(consumer.NumPending) + int64(consumer.NumAckPending)
}

// listConsumers gives none for a stream that does not exist.
func listConsumers(ctx context.Context, js jetstream.JetStream, name string) ([]*jetstream.ConsumerInfo, error) {
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("opening stream %s: %w", name, err)
	}
	var consumers []*jetstream.ConsumerInfo
	list := stream.ListConsumers(ctx)
	for consumer := range list.Info() {
		consumers = append(consumers, consumer)
	}
	if err := list.Err(); err != nil {
		return nil, fmt.Errorf("listing the consumers of stream %s: %w", name, err)
	}
	return consumers, nil
}
