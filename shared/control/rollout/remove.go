package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/serve/replica/checkout"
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
	forgetPush := func() (bool, error) {
		return store.NotePushes(ctx, func(push registry.FailedPush) bool { return push.Model == name })
	}
	if !exists {
		if forgotten, err := forgetPush(); forgotten || err != nil { // Its first push failed, and the notice is all there is of it.
			return err
		}
		return fmt.Errorf("there is no model %q; %s", name, suggest.Hint(name, names))
	}
	for _, other := range names {
		for _, model := range records[other].States() {
			if model.Calls(name) {
				return fmt.Errorf("model %q is a step of ensemble %q; remove or change that first", name, other)
			}
		}
	}
	if err := checkNoBatch(ctx, conn, name); err != nil {
		return err
	}
	model := record.States()[0]
	direct, err := countDirect(ctx, conn, model)
	if err != nil {
		return err
	}
	if direct > 0 {
		return fmt.Errorf("model %q has %d unfinished requests; wait for them, or stop their callers", name, direct)
	}
	if err = closeIfIdle(ctx, conn, model, force); err == nil {
		// The record goes first, or replicas would restore the queues.
		record.Active, record.Staged = nil, nil
		_, err = store.Put(ctx, name, record)
	}
	if err != nil {
		return errors.Join(err, queue.Reopen(context.WithoutCancel(ctx), conn.JS, name))
	}
	if err := queue.Remove(ctx, conn.JS, model); err != nil {
		return err
	}
	_, err = forgetPush()
	return errors.Join(err, eraseFiles(ctx, store, name))
}

// eraseFiles follows the removal of a model's record. It deletes every stored file that nothing needs,
// since no record says which of them were of the model's earlier revisions, and the model's files in this host's cache.
func eraseFiles(ctx context.Context, store *registry.Registry, model string) error {
	if err := store.SweepFiles(ctx); err != nil {
		return fmt.Errorf("model %q is removed, but the broker keeps some of its files until a later push or removal: %w", model, err)
	}
	records, err := store.All(ctx)
	if err == nil {
		err = checkout.Evict(records, map[string]bool{model: true})
	}
	if err != nil {
		return fmt.Errorf("model %q is removed, but this host's cache may still have its files: %w", model, err)
	}
	return nil
}

// closeIfIdle makes sure that deleting a model's queues loses no task, and keeps it so by closing them.
//
// A task leaves its queue after its result is stored, so one of the two checks sees it, unless it arrives during
// them. The count of arrivals shows that. It is compared once with the queues open, so that a model in use is
// seldom closed at all, and again when they are closed and it cannot change any more.
func closeIfIdle(ctx context.Context, conn *broker.Conn, model *spec.Model, force bool) error {
	before, err := queue.Arrivals(ctx, conn, model.Name)
	if err != nil {
		return err
	}
	checkQuiet := func() error {
		after, err := queue.Arrivals(ctx, conn, model.Name)
		if err == nil && after != before {
			return fmt.Errorf("model %q is still being given tasks; stop their senders, and try again", model.Name)
		}
		return err
	}
	if err := checkIdle(ctx, conn.JS, model); err != nil {
		return err
	}
	if !force {
		if err := checkCollected(ctx, conn.JS, model.Name); err != nil {
			return err
		}
	}
	if err := checkQuiet(); err != nil {
		return err
	}
	if err := queue.Close(ctx, conn.JS, model.Name); err != nil {
		return err
	}
	return checkQuiet()
}

// checkNoBatch refuses a model that a batch has lines for, which need not be in its queue.
func checkNoBatch(ctx context.Context, conn *broker.Conn, name string) error {
	batch, err := batches.NewStore(conn).Using(ctx, name)
	if batch != "" {
		return fmt.Errorf("model %q has the unfinished batch %s; wait for it, or cancel it with POST /v1/batches/%[2]s/cancel", name, batch)
	}
	return err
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

// checkCollected refuses a model with results that nobody has fetched.
func checkCollected(ctx context.Context, js jetstream.JetStream, name string) error {
	count, oldest, err := task.Uncollected(ctx, js, name)
	if err != nil {
		return fmt.Errorf("%w; --force removes the model without looking", err)
	}
	if count > 0 {
		return fmt.Errorf("model %q has %d uncollected results, of which the oldest is that of task %s; "+
			"fetch them, wait until they expire, or pass --force to delete them", name, count, oldest)
	}
	return nil
}
