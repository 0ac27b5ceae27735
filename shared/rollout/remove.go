package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/registry"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/suggest"
	"github.com/jetinfer/jetinfer/shared/task"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// Remove takes a model out of the mesh, unless an ensemble or queued work needs it.
// It deletes the results of finished tasks, and needs force for those that nobody has collected.
func Remove(ctx context.Context, conn *broker.Conn, name string, force bool) error {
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
	if force {
		err = checkIdle(ctx, conn.JS, model)
	} else {
		err = checkCollected(ctx, conn.JS, model)
	}
	if err != nil {
		return err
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

// checkIdle refuses a model that has work to do.
func checkIdle(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	name := model.Name
	if enqueued, err := queue.SourceBacklog(ctx, js, queue.IntakeSource(name)); err != nil {
		return err
	} else if enqueued > 0 {
		return fmt.Errorf("model %q has %d enqueued messages that have not become tasks yet; start a gateway or a replica", name, enqueued)
	}
	for _, v := range model.Versions {
		backlog, err := queue.TotalBacklog(ctx, js, v)
		if err != nil {
			return err
		}
		if backlog > 0 {
			return fmt.Errorf("%v has %d unfinished requests or tasks; wait for them, or cancel them", v, backlog)
		}
	}
	return nil
}

// checkCollected is checkIdle, and also refuses a model with results that nobody has fetched. A task leaves its queue
// after its result is stored, so one of the two checks sees it, unless it arrives during them. That is refused too.
func checkCollected(ctx context.Context, js jetstream.JetStream, model *spec.Model) error {
	before, err := arrivals(ctx, js, model.Name)
	if err != nil {
		return err
	}
	if err := checkIdle(ctx, js, model); err != nil {
		return err
	}
	count, oldest, err := task.Uncollected(ctx, js, model.Name)
	if err != nil {
		return fmt.Errorf("%w; --force removes the model without looking", err)
	}
	if count > 0 {
		return fmt.Errorf("model %q has %d uncollected results, of which the oldest is that of task %s; "+
			"fetch them, wait until they expire, or pass --force to delete them", model.Name, count, oldest)
	}
	after, err := arrivals(ctx, js, model.Name)
	if err == nil && after != before {
		return fmt.Errorf("model %q is still being given tasks; stop their senders, and try again", model.Name)
	}
	return err
}

// arrivals is a number that grows whenever a model is given a task.
func arrivals(ctx context.Context, js jetstream.JetStream, model string) (uint64, error) {
	var sum uint64
	for _, name := range []string{wire.IntakeName(model), wire.StreamName(infer.Tasks, model)} {
		stream, err := js.Stream(ctx, name)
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
