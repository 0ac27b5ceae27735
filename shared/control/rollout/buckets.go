package rollout

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// makeBuckets creates, for a mesh with copies, what is otherwise made on first use. That takes
// every server, so the first large tensor would fail while one is down.
func makeBuckets(ctx context.Context, conn *broker.Conn) error {
	if copies, err := broker.Copies(ctx, conn.JS); err != nil || copies == 1 {
		return err
	}
	_, err := broker.OpenKeyValue(ctx, conn.JS, wire.LeasesBucket())
	for _, config := range []jetstream.ObjectStoreConfig{wire.TaskPayloadsBucket(), wire.RequestsBucket(), wire.RepliesBucket()} {
		_, failure := payload.NewBucket(conn, config).Objects(ctx)
		err = errors.Join(err, failure)
	}
	return err
}
