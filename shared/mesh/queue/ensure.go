package queue

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// EnsureStream creates a stream that a mesh has only once it is used. It leaves an existing one as its operator set it.
func EnsureStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	if _, err := ifMissing(js)(ctx, config); err != nil {
		return fmt.Errorf("creating stream %s: %w", config.Name, err)
	}
	return nil
}
