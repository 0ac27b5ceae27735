package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	confirmTimeout = 5 * time.Second
	// nothing is a subject that no stream has.
	nothing = "jetinfer.internal.nothing"
)

// Confirm makes sure that reads of a stream which follow it see all that was stored before it. In doubt it gives a Transient error.
//
// Only a stream's leader answers reads, but it does so from its own copy, and a leader that is cut off from the
// others goes on for up to 20 s while they elect another and store more. Only a write needs a majority. So this
// sends one that changes nothing, a purge of a subject that the stream does not have, which is answered once the
// leader has applied it and everything before it. Callers that wait at the same time share one such write.
func (c *Conn) Confirm(ctx context.Context, stream string) error {
	if !c.clustered {
		return nil
	}
	for asked := time.Now(); ; {
		round := c.confirmations.DoChan(stream, func() (any, error) {
			began := time.Now()
			return began, c.writeNothing(context.WithoutCancel(ctx), stream)
		})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-round:
			// A write that was already on its way says nothing of what has been stored since.
			if result.Err != nil || !result.Val.(time.Time).Before(asked) {
				return result.Err
			}
		}
	}
}

func (c *Conn) writeNothing(ctx context.Context, name string) error {
	err := c.Exchange(ctx, name, confirmTimeout, func(ctx context.Context) error {
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(nothing))
	})
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("no majority of the cluster has confirmed what stream %s holds: %w", name, err)
	case name != wire.ModelsStream:
		return c.Confirm(ctx, wire.ModelsStream) // A server that is cut off has not heard of new streams either.
	default:
		return nil
	}
}
