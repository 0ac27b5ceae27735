package registry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const rewatchPause = 250 * time.Millisecond

// Catalog is a copy of the registry's records that keeps itself up to date.
type Catalog struct {
	*Registry
	log     *slog.Logger
	current atomic.Pointer[snapshot]
	// following is the context of the watch that has made current. It ends when that may have missed a write.
	following atomic.Pointer[context.Context]
	stop      context.CancelFunc
	stopped   chan struct{}
}

// snapshot is never changed; replaced closes when there is a newer one.
type snapshot struct {
	records map[string]Record
	// removed is true for the names that had a record and have none now.
	removed map[string]bool
	// unloaded is true for the records that say so.
	unloaded map[string]bool
	// history has what is active now, and before that what was, the latest first.
	history  []*State
	replaced chan struct{}
}

// Watch opens the registry and returns once every record has been read. ctx bounds only that.
func Watch(ctx context.Context, conn *broker.Conn, log *slog.Logger) (*Catalog, error) {
	registry, err := Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	c := &Catalog{Registry: registry, log: log, stop: stop, stopped: make(chan struct{})}
	empty := &snapshot{replaced: make(chan struct{})}
	c.current.Store(empty)
	go c.run(watching)
	select {
	case <-empty.replaced:
		return c, nil
	case <-ctx.Done():
		c.Close()
		return nil, context.Cause(ctx)
	}
}

// Close stops the updates.
func (c *Catalog) Close() {
	c.stop()
	<-c.stopped
}

// Current reports whether the copy would show a push as soon as it is made. It does not from when the broker is lost until all has been read again.
func (c *Catalog) Current() bool {
	watch := c.following.Load()
	return watch != nil && (*watch).Err() == nil && !c.conn.Cut()
}

// Records returns all records, which must not be changed, and a channel that closes when they are outdated.
func (c *Catalog) Records() (map[string]Record, <-chan struct{}) {
	current := c.current.Load()
	return current.records, current.replaced
}

// Removed is true for the names that had a record and have none now. It must not be changed.
func (c *Catalog) Removed() map[string]bool { return c.current.Load().removed }

// Models lists the active models by name.
func (c *Catalog) Models() []*spec.Model {
	var models []*spec.Model
	for _, record := range c.current.Load().records {
		if record.Active != nil {
			models = append(models, record.Active)
		}
	}
	slices.SortFunc(models, func(a, b *spec.Model) int { return strings.Compare(a.Name, b.Name) })
	return models
}

// Visible is Models for a caller, and leaves out those that the allowance in ctx does.
func (c *Catalog) Visible(ctx context.Context) []*spec.Model {
	allowance := infer.AllowanceOf(ctx)
	return slices.DeleteFunc(c.Models(), func(model *spec.Model) bool { return !allowance.Allows(model.Name) })
}

// Model returns an active model. The error is NotFound if there is none, and Unavailable if the broker cannot say for sure.
// It is Forbidden for a name that the allowance in ctx leaves out, so every route that finds a model here keeps to a key's limits.
func (c *Catalog) Model(ctx context.Context, name string) (*spec.Model, error) {
	if err := infer.AllowanceOf(ctx).Permit(name); err != nil {
		return nil, err
	}
	if model := c.current.Load().records[name].Active; model != nil {
		return model, nil
	}
	if model, err := c.stored(ctx, name); model != nil || err != nil {
		return model, err
	}
	var names []string
	for _, model := range c.Visible(ctx) {
		names = append(names, model.Name)
	}
	if nearest, ok := suggest.Nearest(name, names); ok {
		return nil, infer.Errorf(infer.NotFound, "there is no model %.200q; did you mean %q?", name, nearest)
	}
	return nil, infer.Errorf(infer.NotFound, "there is no model %.200q", name)
}

// Resolve returns the version that a call goes to. Number 0 means the default.
func (c *Catalog) Resolve(ctx context.Context, name string, number int) (*spec.Version, error) {
	model, err := c.Model(ctx, name)
	if err != nil {
		return nil, err
	}
	v, err := model.Pick(number)
	if err == nil {
		return v, nil
	}
	stored, doubt := c.stored(ctx, name)
	if stored == nil {
		return nil, cmp.Or(doubt, err)
	}
	return stored.Pick(number)
}

// stored asks the broker for an active model, and returns nil if there is none. The copy cannot prove that a model
// or version is missing: a call may follow a push at once, and a broker that is cut off does not hear of pushes.
func (c *Catalog) stored(ctx context.Context, name string) (*spec.Model, error) {
	if spec.CheckName(name) != nil {
		return nil, nil
	}
	var record Record
	err := c.conn.Confirm(ctx, wire.ModelsStream)
	if err == nil {
		record, err = c.Get(ctx, name)
	}
	if broker.Transient(err) || errors.Is(err, context.Canceled) {
		return nil, infer.Errorf(infer.Unavailable, "the broker cannot say what the mesh has under the name %q%s", name, infer.Details(err))
	}
	return record.Active, nil // A record that this release cannot read is left out here, as it is in the copy.
}

func (c *Catalog) run(ctx context.Context) {
	defer close(c.stopped)
	for {
		if err := c.follow(ctx); err != nil && ctx.Err() == nil && !broker.Transient(err) {
			c.log.Warn("watching models", "error", err)
		}
		if broker.Sleep(ctx, rewatchPause) != nil {
			return
		}
	}
}

// follow reads all records and then their changes, until the connection is renewed or the
// bucket has a new leader: a watcher takes many seconds to notice by itself that its consumer is gone.
func (c *Catalog) follow(ctx context.Context) error {
	ctx, done := c.conn.UntilDisturbed(ctx, wire.ModelsStream)
	defer done()
	if _, err := openRecords(ctx, c.conn, 0); err != nil {
		return causeOr(ctx, err)
	}
	records, removed := map[string]Record{}, map[string]bool{}
	take := func(entry jetstream.KeyValueEntry) {
		removed[entry.Key()] = entry.Operation() != jetstream.KeyValuePut
		if err := apply(records, entry); err != nil {
			c.log.Error("ignoring a model", "error", err)
		}
	}
	return c.watch(ctx, take, func() bool {
		previous := c.current.Load()
		c.current.Store(&snapshot{
			records: maps.Clone(records), removed: maps.Clone(removed), unloaded: unloadedNames(records),
			history: extend(previous.history, records), replaced: make(chan struct{}),
		})
		c.following.Store(&ctx)
		close(previous.replaced)
		return true
	})
}
