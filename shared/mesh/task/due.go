package task

import (
	"context"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

// dueBatch is how many entries AnyDue looks at in one pull.
const dueBatch = 32

// AnyDue reports whether a replica of v would find a task to run now. The broker's counts cannot tell, since they
// hold postponed tasks too. So it pulls as a replica would, hands back what could run, and settles the rest.
func (c *Claimer) AnyDue(ctx context.Context, v *spec.Version) bool {
	pulled := make(chan []*queue.Delivery, 1)
	repair := func() { _ = c.store.catalog.RestoreQueues(v.Model) } // The next look asks again.
	puller, err := queue.NewPuller(c.store.conn, queue.LaneSource(infer.Tasks, v), func(got []*queue.Delivery) { pulled <- got }, repair)
	if err != nil {
		return false
	}
	defer puller.Close()
	for ctx.Err() == nil {
		puller.Open(queue.Poll(dueBatch))
		deliveries := <-pulled
		offers, verdicts := make([]*Offer, len(deliveries)), make([]Verdict, len(deliveries))
		var inspecting sync.WaitGroup
		for i, delivery := range deliveries {
			// As a redelivery, so that a task that was cancelled meanwhile does not count.
			inspecting.Go(func() { offers[i], verdicts[i] = c.Inspect(ctx, v, delivery.Data, true) })
		}
		inspecting.Wait()
		for i, delivery := range deliveries { // In order, since that is how they come again.
			verdicts[i].Apply(delivery)
		}
		if due := slices.ContainsFunc(offers, func(offer *Offer) bool { return offer != nil }); due || len(deliveries) == 0 {
			return due
		}
	}
	return false
}
