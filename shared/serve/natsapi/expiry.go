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

// runExpiry removes the old objects of NATS callers, until the door closes. Any number of doors may do so at once.
func (d *Door) runExpiry() {
	for {
		err := d.expireObjects(d.closing, wire.CallerPayloadAge)
		if err != nil && d.closing.Err() == nil {
			d.node.Log.Debug("old objects stay until the next try", "bucket", wire.PayloadsBucket, "error", err)
		}
		if broker.Sleep(d.closing, expiryInterval) != nil {
			return
		}
	}
}

// expireObjects counts the age back from the oldest enqueued message that still waits. So whatever
// object was there when a message was published is still there when it becomes a task.
func (d *Door) expireObjects(ctx context.Context, age time.Duration) error {
	if err := d.objects.StopAging(ctx, age); err != nil { // An earlier release left expiry to the broker.
		return err
	}
	return d.objects.Expire(ctx, age, func(oldest time.Time) (time.Time, error) {
		records, _ := d.node.Catalog.Records()
		for model := range records {
			intake, err := d.node.Conn.JS.Stream(ctx, wire.IntakeName(model))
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
