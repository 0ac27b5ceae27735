package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// A queue is closed by a limit on its messages' size that no task meets. Sealing it could not be undone,
	// and taking its subjects away would still let in what the broker has received and not yet stored.
	closedSize = 1
	openSize   = -1

	codeMessageTooLarge jetstream.ErrorCode = 10054
)

// entrances names the streams through which a model is given tasks.
func entrances(model string) []string {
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
	for _, name := range entrances(model) {
		stream, err := js.Stream(ctx, name)
		if err == nil {
			config := stream.CachedInfo().Config
			if limit := change(config.MaxMsgSize); limit != config.MaxMsgSize {
				config.MaxMsgSize = limit
				_, err = js.UpdateStream(ctx, config)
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
	for _, name := range entrances(model) {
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
