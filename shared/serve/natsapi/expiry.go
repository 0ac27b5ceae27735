package natsapi

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const expiryInterval = time.Minute

// runExpiry removes the old objects of NATS callers, until the server closes. Any number of servers may do so at once.
func (s *Server) runExpiry() {
	for {
		err := s.expireObjects(s.closing, wire.CallerPayloadAge)
		if err != nil && s.closing.Err() == nil {
			s.node.Log.Debug("old objects stay until the next try", "bucket", wire.PayloadsBucket, "error", err)
		}
		if broker.Sleep(s.closing, expiryInterval) != nil {
			return
		}
	}
}

// expireObjects counts the age back from the oldest enqueued message that still waits. So whatever
// object was there when a message was published is still there when it becomes a task.
func (s *Server) expireObjects(ctx context.Context, age time.Duration) error {
	if err := s.objects.StopAging(ctx, age); err != nil { // An earlier release left expiry to the broker.
		return err
	}
	return s.objects.Expire(ctx, age, func(oldest time.Time) (time.Time, error) {
		records, _ := s.node.Catalog.Records()
		for model := range records {
			intake, err := s.node.Conn.JS.Stream(ctx, wire.IntakeName(model))
			if errors.Is(err, jetstream.ErrStreamNotFound) {
				continue
			}
			if err != nil {
				return oldest, err
			}
			if state := intake.CachedInfo().State; state.Msgs > 0 && state.FirstTime.Before(oldest) {
				oldest = state.FirstTime
			}
		}
		return oldest, nil
	})
}
