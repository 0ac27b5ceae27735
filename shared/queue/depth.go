package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// Depth is JetStream's account of one queue.
type Depth struct {
	// Undelivered messages have not been given to a replica yet.
	Undelivered int64
	// Unsettled messages have been: they are running, or were handed back.
	Unsettled int64
	Bytes     int64
	// Oldest is when the oldest message arrived, and zero for an empty queue.
	Oldest time.Time
}

// Depths measures every queue that holds something, by stream name. It costs one
// listing of streams, and two requests for each queue that is not empty.
func Depths(ctx context.Context, js jetstream.JetStream) (map[string]Depth, error) {
	depths := map[string]Depth{}
	streams := js.ListStreams(ctx)
	for stream := range streams.Info() {
		if state := stream.State; state.Msgs > 0 && wire.IsQueue(stream.Config.Name) {
			depths[stream.Config.Name] = Depth{Bytes: int64(state.Bytes), Oldest: state.FirstTime}
		}
	}
	if err := streams.Err(); err != nil {
		return nil, fmt.Errorf("listing streams: %w", err)
	}
	for name, depth := range depths {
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
	consumer, err := js.Consumer(ctx, wire.StreamName(lane, v.Model), wire.ConsumerName(v.Number))
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("reading the %s queue of %v: %w", lane, v, err)
	}
	return held(consumer.CachedInfo()), nil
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

func held(consumer *jetstream.ConsumerInfo) int64 {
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
