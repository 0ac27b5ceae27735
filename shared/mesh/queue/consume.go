package queue

import (
	"context"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Consumer does the mesh's own housekeeping, which unlike a model's work needs no batches, versions or lanes.
type Consumer struct {
	Source Source
	// Parallel bounds the calls of Handle that run at once.
	Parallel int
	// Handle returns 0 when the message is dealt with, and otherwise how long to
	// postpone it. It may get the same message again, so it must be idempotent.
	Handle func(ctx context.Context, message *Delivery) (postpone time.Duration)
	// Repair is called when the source seems to be missing.
	Repair func()
}

// Run consumes until ctx ends and the calls of Handle have returned.
func (c Consumer) Run(ctx context.Context, conn *broker.Conn) error {
	arrivals := make(chan []*Delivery, 1)
	puller, err := NewPuller(conn, c.Source, func(deliveries []*Delivery) { arrivals <- deliveries }, c.Repair)
	if err != nil {
		return err
	}
	defer puller.Close()
	var handling sync.WaitGroup
	defer handling.Wait()
	busy := make(chan struct{}, c.Parallel)
	for {
		select {
		case busy <- struct{}{}: // Only this goroutine takes places, so the one that was free stays free.
			<-busy
		case <-ctx.Done():
			return nil
		}
		puller.Open(Await(c.Parallel - len(busy)))
		select {
		case deliveries := <-arrivals:
			for _, delivery := range deliveries {
				busy <- struct{}{}
				handling.Go(func() {
					defer func() { <-busy }()
					c.settle(ctx, delivery)
				})
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (c Consumer) settle(ctx context.Context, delivery *Delivery) {
	verdict := make(chan time.Duration, 1)
	go func() { verdict <- c.Handle(ctx, delivery) }()
	ticker := time.NewTicker(wire.KeepAlive)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			delivery.KeepAlive()
		case postpone := <-verdict:
			if postpone > 0 {
				delivery.Postpone(postpone)
			} else {
				delivery.Ack()
			}
			return
		}
	}
}
