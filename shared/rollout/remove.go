package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/registry"
	"github.com/jetinfer/jetinfer/shared/suggest"
)

// Remove takes a model out of the mesh, unless an ensemble or queued work needs it.
func Remove(ctx context.Context, conn *broker.Conn, name string) error {
	store, err := registry.Open(ctx, conn)
	if err != nil {
		return err
	}
	records, err := store.All(ctx)
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(records))
	record, exists := records[name]
	if !exists {
		return fmt.Errorf("there is no model %q; %s", name, suggest.Hint(name, names))
	}
	for _, other := range names {
		for _, model := range records[other].States() {
			if model.Calls(name) {
				return fmt.Errorf("model %q is a step of ensemble %q; remove or change that first", name, other)
			}
		}
	}
	model := record.States()[0]
	if enqueued, err := queue.SourceBacklog(ctx, conn.JS, queue.IntakeSource(name)); err != nil {
		return err
	} else if enqueued > 0 {
		return fmt.Errorf("model %q has %d enqueued messages that have not become tasks yet; start a gateway or a replica", name, enqueued)
	}
	for _, v := range model.Versions {
		backlog, err := queue.TotalBacklog(ctx, conn.JS, v)
		if err != nil {
			return err
		}
		if backlog > 0 {
			return fmt.Errorf("%v has %d unfinished requests or tasks; wait for them, or cancel them", v, backlog)
		}
	}
	// The record goes first, or replicas would restore the queues.
	record.Active, record.Staged = nil, nil
	if _, err := store.Put(ctx, name, record); err != nil {
		return err
	}
	if err := queue.Remove(ctx, conn.JS, model); err != nil {
		return err
	}
	return store.EraseFiles(ctx, name)
}
