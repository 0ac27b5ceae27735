// Package queue creates the streams that hold each model's work, pulls from them and measures them.
package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Lanes lists the lanes that every model has, the most urgent first.
func Lanes() []infer.Lane { return []infer.Lane{infer.Live, infer.Tasks} }

// Source is a durable consumer.
type Source struct {
	Stream, Consumer string
}

// LaneSource is a version's plain subqueue in a lane.
func LaneSource(lane infer.Lane, v *spec.Version) Source {
	return Source{Stream: wire.StreamName(lane, v.Model), Consumer: wire.ConsumerName(v.Number)}
}

// IntakeSource is what was published on a model's enqueue subject.
func IntakeSource(model string) Source {
	return Source{Stream: wire.IntakeName(model), Consumer: wire.IntakeConsumer().Durable}
}

// FollowUpSource is the follow-ups of one kind.
func FollowUpSource(kind wire.FollowUp) Source {
	return Source{Stream: wire.FollowUpsStream, Consumer: kind.Consumer().Durable}
}

// Provision creates a model's streams and consumers, or brings them up to date.
func Provision(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	return build(ctx, js, model, withCopies(js, js.CreateOrUpdateStream), broker.MakeConsumer)
}

// Restore creates whatever of a model's streams and consumers is missing, as
// those in memory are after a broker restart. It leaves existing bounds alone.
func Restore(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	return build(ctx, js, model, ifMissing(js), consumerIfMissing)
}

// EnsureShared creates the streams that all models share. It leaves existing ones as their operator set them.
func EnsureShared(ctx context.Context, js jetstream.JetStream) error {
	for _, config := range wire.SharedStreams() {
		if _, err := ifMissing(js)(ctx, config); err != nil {
			return fmt.Errorf("creating stream %s: %w", config.Name, err)
		}
	}
	for _, kind := range []wire.FollowUp{wire.FollowUpRelease, wire.FollowUpWebhook} {
		if _, err := consumerIfMissing(ctx, js, wire.FollowUpsStream, kind.Consumer()); err != nil {
			return fmt.Errorf("creating the consumer of %s follow-ups: %w", kind, err)
		}
	}
	return nil
}

func ifMissing(js jetstream.JetStream) streamMaker {
	return func(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
		stream, err := js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return withCopies(js, js.CreateStream)(ctx, config)
		}
		return stream, err
	}
}

// consumerIfMissing spares a cluster a write from every process each time that a consumer is between leaders.
func consumerIfMissing(ctx context.Context, js jetstream.JetStream, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	consumer, err := js.Consumer(ctx, stream, config.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return broker.MakeConsumer(ctx, js, stream, config)
	}
	return consumer, err
}

func withCopies(js jetstream.JetStream, makeStream streamMaker) streamMaker {
	return func(ctx context.Context, config jetstream.StreamConfig) (_ jetstream.Stream, err error) {
		config.Replicas, err = broker.Copies(ctx, js)
		if err != nil {
			return nil, err
		}
		return broker.MakeStream(ctx, js, config, makeStream)
	}
}

type (
	streamMaker   = broker.StreamMaker
	consumerMaker func(context.Context, jetstream.JetStream, string, jetstream.ConsumerConfig) (jetstream.Consumer, error)
)

func build(ctx context.Context, js jetstream.JetStream, model *spec.Model, makeStream streamMaker, makeConsumer consumerMaker) error {
	for _, config := range wire.Streams(model) {
		_, err := makeStream(ctx, config)
		if broker.Full(err) && config.MaxBytes > 0 {
			return fmt.Errorf("the broker has no room for stream %s, which reserves %d bytes; lower queue.max_bytes or tasks.max_enqueued_bytes, or give the broker more: %w",
				config.Name, config.MaxBytes, err)
		}
		if err != nil {
			return fmt.Errorf("creating stream %s: %w", config.Name, err)
		}
	}
	for _, lane := range Lanes() {
		for _, v := range model.Versions {
			if _, err := makeConsumer(ctx, js, wire.StreamName(lane, model.Name), wire.Consumer(lane, v)); err != nil {
				return fmt.Errorf("creating the %s consumer of %v: %w", lane, v, err)
			}
		}
	}
	if _, err := makeConsumer(ctx, js, wire.IntakeName(model.Name), wire.IntakeConsumer()); err != nil {
		return fmt.Errorf("creating the intake consumer of model %q: %w", model.Name, err)
	}
	return EnsureShared(ctx, js)
}

// Prune deletes the empty consumers of versions that none of the given states of one model has.
func Prune(ctx context.Context, js jetstream.JetStream, states ...*spec.Model) error {
	keep := map[int]bool{}
	for _, model := range states {
		for _, v := range model.Versions {
			keep[v.Number] = true
		}
	}
	for _, lane := range Lanes() {
		name := wire.StreamName(lane, states[0].Name)
		consumers, err := listConsumers(ctx, js, name)
		if err != nil {
			return err
		}
		for _, consumer := range consumers {
			if s, _ := wire.SubqueueOfConsumer(consumer.Name); keep[s.Version] || unsettled(consumer) > 0 {
				continue
			}
			if err := js.DeleteConsumer(ctx, name, consumer.Name); err != nil {
				return fmt.Errorf("deleting consumer %s of stream %s: %w", consumer.Name, name, err)
			}
		}
	}
	return nil
}

// Remove deletes a model's streams, with everything in them.
func Remove(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	for _, config := range wire.Streams(model) {
		if err := js.DeleteStream(ctx, config.Name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("deleting stream %s: %w", config.Name, err)
		}
	}
	return nil
}

const (
	// A queue is closed by a limit on its messages' size that no task meets. Sealing it could not be undone,
	// and taking its subjects away would still let in what the broker has received and not yet stored.
	closedSize = 1
	openSize   = -1

	codeMessageTooLarge jetstream.ErrorCode = 10054
)

// taskStreams names the streams through which a model is given tasks.
func taskStreams(model string) []string {
	return []string{wire.StreamName(infer.Tasks, model), wire.IntakeName(model)}
}

// Close makes the broker refuse new tasks for a model, until Reopen or Provision.
func Close(ctx context.Context, js jetstream.JetStream, model string) error {
	return changeSizeLimit(ctx, js, model, func(int32) int32 { return closedSize })
}

// Reopen undoes Close, and leaves queues that are open as they are.
func Reopen(ctx context.Context, js jetstream.JetStream, model string) error {
	return changeSizeLimit(ctx, js, model, func(limit int32) int32 {
		if limit == closedSize {
			return openSize
		}
		return limit
	})
}

// Closed reports whether a task was refused because of Close.
func Closed(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == codeMessageTooLarge
}

func changeSizeLimit(ctx context.Context, js jetstream.JetStream, model string, change func(int32) int32) error {
	for _, name := range taskStreams(model) {
		stream, err := js.Stream(ctx, name)
		if err == nil {
			config := stream.CachedInfo().Config
			if limit := change(config.MaxMsgSize); limit != config.MaxMsgSize {
				config.MaxMsgSize = limit
				err = broker.UpdateStream(ctx, js, config)
			}
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("opening or closing stream %s: %w", name, err)
		}
	}
	return nil
}

// Arrivals is a number that grows whenever a model is given a task. It counts those that a cluster was still storing.
func Arrivals(ctx context.Context, conn *broker.Conn, model string) (uint64, error) {
	var sum uint64
	for _, name := range taskStreams(model) {
		if err := conn.Confirm(ctx, name); err != nil {
			return 0, err
		}
		stream, err := conn.JS.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		}
		if err != nil {
			return 0, fmt.Errorf("reading stream %s: %w", name, err)
		}
		sum += stream.CachedInfo().State.LastSeq
	}
	return sum, nil
}
