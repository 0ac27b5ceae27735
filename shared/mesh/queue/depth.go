package queue

import (
	"cmp"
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
	// High and Low count those of them that have these priorities.
	High, Low int64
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
	d.High += other.High
	d.Low += other.Low
	d.Unsettled += other.Unsettled
	d.Bytes += other.Bytes
	return d
}

// Depths measures every queue, by stream name. It costs one
// listing of streams, and two requests for each queue that is not empty.
func Depths(ctx context.Context, js jetstream.JetStream) (map[string]Depth, error) {
	depths, messages := map[string]Depth{}, map[string]int64{}
	streams := js.ListStreams(ctx)
	for stream := range streams.Info() {
		if !wire.IsQueue(stream.Config.Name) {
			continue
		}
		depth := Depth{Bytes: int64(stream.State.Bytes), Received: stream.State.LastSeq}
		if stream.State.Msgs > 0 {
			depth.Oldest, messages[stream.Config.Name] = stream.State.FirstTime, int64(stream.State.Msgs)
		}
		depths[stream.Config.Name] = depth
	}
	if err := streams.Err(); err != nil {
		return nil, fmt.Errorf("listing streams: %w", err)
	}
	for name, count := range messages {
		depth := depths[name]
		if err := depth.count(ctx, js, name, count); err != nil {
			return nil, err
		}
		depths[name] = depth
	}
	return depths, nil
}

// count adds up the subqueues of a stream that has so many messages.
func (d *Depth) count(ctx context.Context, js jetstream.JetStream, name string, messages int64) error {
	consumers, err := listConsumers(ctx, js, name)
	counted := map[wire.Subqueue]bool{}
	for _, consumer := range consumers {
		s, _ := wire.SubqueueOfConsumer(consumer.Name)
		counted[s] = true
		d.addUndelivered(s.Priority, int64(consumer.NumPending))
		d.Unsettled += int64(consumer.NumAckPending)
	}
	if err != nil || d.Undelivered+d.Unsettled >= messages || !isLive(name) {
		return err
	}
	// A live subqueue has no consumer until a replica has heard of it.
	counts, err := Counts(ctx, js, name)
	for s, count := range counts {
		if !counted[s] && counted[wire.Subqueue{Version: s.Version}] {
			d.addUndelivered(s.Priority, count)
		}
	}
	return err
}

func (d *Depth) addUndelivered(priority infer.Priority, count int64) {
	d.Undelivered += count
	switch priority {
	case infer.High:
		d.High += count
	case infer.Low:
		d.Low += count
	}
}

func isLive(stream string) bool { return strings.HasPrefix(stream, wire.StreamName(infer.Live, "")) }

// Backlog counts the messages in a lane that are waiting for, or running on, one version, in all of its subqueues.
func Backlog(ctx context.Context, js jetstream.JetStream, lane infer.Lane, v *spec.Version) (total int64, err error) {
	if lane == infer.Live {
		counts, err := Counts(ctx, js, wire.StreamName(lane, v.Model))
		for s, count := range counts {
			if s.Version == v.Number {
				total += count
			}
		}
		return total, err
	}
	sources, err := Sources(ctx, js, lane, v)
	for _, source := range sources {
		count, failure := SourceBacklog(ctx, js, source)
		total, err = total+count, cmp.Or(err, failure)
	}
	return total, err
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
	if count := unsettled(info); count > 0 || isLive(source.Stream) {
		return count, nil
	}
	// The broker acknowledges a publish before it tells the consumer, whose count can thus miss a task that is accepted.
	// So the stream is asked too, except in the live lane, whose callers ring again.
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

// LastDelivered returns the highest sequence number that any consumer of a stream has delivered. Unless the stream has only plain
// subqueues, much before that may still wait. begun then has that number for each consumer with unsettled deliveries, by its filter.
func LastDelivered(ctx context.Context, js jetstream.JetStream, stream string) (last uint64, begun map[string]uint64, err error) {
	consumers, err := listConsumers(ctx, js, stream)
	plain, begun := true, map[string]uint64{}
	for _, consumer := range consumers {
		s, _ := wire.SubqueueOfConsumer(consumer.Name)
		last, plain = max(last, consumer.Delivered.Stream), plain && s.Plain()
		if consumer.NumAckPending > 0 {
			begun[consumer.Config.FilterSubject] = consumer.Delivered.Stream
		}
	}
	if plain {
		return last, nil, err
	}
	return last, begun, err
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
	return consumersOf(ctx, stream)
}

func consumersOf(ctx context.Context, stream jetstream.Stream) ([]*jetstream.ConsumerInfo, error) {
	var consumers []*jetstream.ConsumerInfo
	list := stream.ListConsumers(ctx)
	for consumer := range list.Info() {
		consumers = append(consumers, consumer)
	}
	if err := list.Err(); err != nil {
		return nil, fmt.Errorf("listing the consumers of stream %s: %w", stream.CachedInfo().Config.Name, err)
	}
	return consumers, nil
}
