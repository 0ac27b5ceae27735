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

// Provision creates a model's streams and consumers, or brings them up to date.
func Provision(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	return build(ctx, js, model, withCopies(js, js.CreateOrUpdateStream), js.CreateOrUpdateConsumer)
}

// Restore creates whatever of a model's streams and consumers is missing, as
// those in memory are after a broker restart. It leaves existing bounds alone.
func Restore(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	return build(ctx, js, model, ifMissing(js), consumerIfMissing(js))
}

// EnsureShared creates the streams that all models share. It leaves existing ones as their operator set them.
func EnsureShared(ctx context.Context, js jetstream.JetStream) error {
	for _, config := range wire.SharedStreams() {
		if _, err := ifMissing(js)(ctx, config); err != nil {
			return fmt.Errorf("creating stream %s: %w", config.Name, err)
		}
	}
	for _, kind := range []wire.FollowUp{wire.FollowUpRelease, wire.FollowUpWebhook} {
		if _, err := consumerIfMissing(js)(ctx, wire.FollowUpsStream, kind.Consumer()); err != nil {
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
func consumerIfMissing(js jetstream.JetStream) consumerMaker {
	return func(ctx context.Context, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
		consumer, err := js.Consumer(ctx, stream, config.Durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			return js.CreateOrUpdateConsumer(ctx, stream, config)
		}
		return consumer, err
	}
}

func withCopies(js jetstream.JetStream, makeStream streamMaker) streamMaker {
	return func(ctx context.Context, config jetstream.StreamConfig) (_ jetstream.Stream, err error) {
		if config.Replicas, err = broker.Copies(ctx, js); err != nil {
			return nil, err
		}
		return makeStream(ctx, config)
	}
}

type (
	streamMaker   func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error)
	consumerMaker func(context.Context, string, jetstream.ConsumerConfig) (jetstream.Consumer, error)
)

func build(ctx context.Context, js jetstream.JetStream, model *spec.Model, makeStream streamMaker, makeConsumer consumerMaker) error {
	for _, config := range wire.Streams(model) {
		_, err := makeStream(ctx, config)
		if broker.Full(err) {
			return fmt.Errorf("the broker has no room for stream %s, which reserves %d bytes; lower queue.max_bytes or tasks.max_enqueued_bytes, or give the broker more: %w",
				config.Name, max(config.MaxBytes, 0), err)
		}
		if err != nil {
			return fmt.Errorf("creating stream %s: %w", config.Name, err)
		}
	}
	for _, lane := range Lanes() {
		for _, v := range model.Versions {
			if _, err := makeConsumer(ctx, wire.StreamName(lane, model.Name), wire.Consumer(lane, v)); err != nil {
				return fmt.Errorf("creating the %s consumer of %v: %w", lane, v, err)
			}
		}
	}
	if _, err := makeConsumer(ctx, wire.IntakeName(model.Name), wire.IntakeConsumer()); err != nil {
		return fmt.Errorf("creating the intake consumer of model %q: %w", model.Name, err)
	}
	return EnsureShared(ctx, js)
}

// Prune deletes the empty consumers of versions that none of the given states of one model has.
func Prune(ctx context.Context, js jetstream.JetStream, states ...*spec.Model) error {
	keep := map[string]bool{}
	for _, model := range states {
		for _, v := range model.Versions {
			keep[wire.ConsumerName(v.Number)] = true
		}
	}
	for _, lane := range Lanes() {
		name := wire.StreamName(lane, states[0].Name)
		consumers, err := listConsumers(ctx, js, name)
		if err != nil {
			return err
		}
		for _, consumer := range consumers {
			if keep[consumer.Name] || held(consumer) > 0 {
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
