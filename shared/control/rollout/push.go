// Package rollout changes what the mesh serves without failing a request.
//
// A model's record in the registry has an active state, which takes requests, and may have a staged one, which
// replicas load beside it. A push checks that its changes strand no work, stages them, waits until the running
// replicas have loaded them, and only then makes them all active in one write. If one fails to load, the staged states
// are withdrawn and nothing has changed; only a model of a Triton repository is left out instead. Each write
// of a record is a compare-and-set, so a push fails if another has staged the same model meanwhile.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

const (
	// clusterTries allows for the requests that a cluster drops while a new stream elects its leader.
	clusterTries   = 3
	cleanupTimeout = 5 * time.Second
	// switchTimeout bounds the wait for replicas to confirm a change that is already made.
	switchTimeout = 10 * time.Second
	// lateReportTime is how long a push listens for a replica that missed the roll call.
	lateReportTime = 2 * time.Second
	// confirmInterval is how often a push that waits looks whether another has overtaken it.
	confirmInterval = 500 * time.Millisecond
)

// Options adjust a push.
type Options struct {
	// Force allows a version's signature to change while nothing is queued for
	// it, and only warns about ensembles outside the folder that break.
	Force bool
	// FollowLinks and Beside are as in modeldir.Options. A Sync takes Beside to stay as it is.
	FollowLinks bool
	Beside      string
	// NewBroker says that the broker has only just started, so that no replica can be serving.
	NewBroker bool
	// Copies is how many the mesh keeps of each stream from now on. 0 leaves that as it is.
	Copies int
	Log    *slog.Logger
	// choose, if it is set, names the folder's models to push, given those of the mesh.
	choose func(context.Context, map[string]registry.Record) (map[string]bool, error)
}

// Outcome is what a push did with one model.
type Outcome struct {
	Model   *spec.Model
	Changed bool
	// Unloaded means that an operator has unloaded the model, which a push that leaves it unchanged does not undo.
	Unloaded bool
	// Replicas counts those that loaded the change before it became active.
	Replicas int
}

// change is one model on its way from its stored record to its folder's content.
type change struct {
	modeldir.Folder
	record registry.Record
}

// fresh lists the versions that replicas have yet to load.
func (c *change) fresh() []*spec.Version {
	return slices.DeleteFunc(slices.Clone(c.Model.Versions), func(v *spec.Version) bool {
		return c.record.Active != nil && !c.record.Unloaded &&
			slices.ContainsFunc(c.record.Active.Versions, func(old *spec.Version) bool { return old.Revision == v.Revision })
	})
}

func (c *change) differs() bool {
	return c.record.Staged != nil || !c.Model.Equal(c.record.Active)
}

type push struct {
	Options
	conn     *broker.Conn
	registry *registry.Registry
	records  map[string]registry.Record
	// changes has steps before their ensembles.
	changes []*change
	// broken has the models that could not be read or loaded, or that were refused, with the reasons.
	broken map[string]error
}

// Push makes the mesh serve the models in dir. Other models stay as they are.
func Push(ctx context.Context, conn *broker.Conn, dir string, options Options) ([]Outcome, error) {
	for try := 1; ; try++ {
		outcomes, err := pushOnce(ctx, conn, dir, options)
		if err == nil && conn.Clustered() {
			if err := makeBuckets(ctx, conn); err != nil {
				options.Log.Warn("not all buckets could be made; they will be on first use, if every server is up", "error", err)
			}
		}
		if err != nil && conn.DiskFull() && !errors.Is(err, broker.ErrDiskFull) {
			return nil, fmt.Errorf("%w: %w", broker.ErrDiskFull, err)
		}
		if try == clusterTries || !conn.Clustered() || !broker.Transient(err) || ctx.Err() != nil {
			return outcomes, err
		}
		options.Log.Warn("the cluster did not answer; pushing again", "error", err)
	}
}

func pushOnce(ctx context.Context, conn *broker.Conn, dir string, options Options) ([]Outcome, error) {
	p := &push{Options: options, conn: conn, broken: map[string]error{}}
	err := registry.Found(ctx, conn, options.Copies)
	if err == nil {
		err = broker.SetCopies(ctx, conn.JS, options.Copies)
	}
	if err != nil {
		return nil, err
	}
	p.registry, err = registry.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	outcomes, err := p.run(ctx, dir)
	if ctx.Err() == nil {
		p.publishEnd(ctx, dir, outcomes, err)
	}
	return outcomes, err
}

func (p *push) run(ctx context.Context, dir string) (_ []Outcome, err error) {
	p.records, err = p.registry.All(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.dropStaged(ctx); err != nil {
		return nil, err
	}
	var only map[string]bool
	if p.choose != nil {
		only, err = p.choose(ctx, p.records)
		if err != nil {
			return nil, err
		}
	}
	sources := hub.NewClient(p.Log)
	defer sources.Close()
	folders, err := modeldir.Load(ctx, dir, runtimes.Readers(), active(p.records), modeldir.Options{
		Hub: sources, Log: p.Log, Refuse: p.warnLeftOut, Broken: p.noteBroken, FollowLinks: p.FollowLinks, Only: only, Beside: p.Beside,
	})
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(folders))
	for i, folder := range folders {
		c := &change{Folder: folder, record: p.records[folder.Model.Name]}
		outcomes[i] = Outcome{Model: c.Model, Changed: c.differs(), Unloaded: c.record.Unloaded && !c.differs()}
		if outcomes[i].Changed {
			p.changes = append(p.changes, c)
		} else if err := queue.Provision(ctx, p.conn.JS, c.Model); err != nil {
			return nil, err
		}
	}
	if len(p.changes) == 0 {
		return outcomes, nil
	}
	if p.conn.DiskFull() {
		return nil, broker.ErrDiskFull
	}
	if len(p.changes) > broker.MaxAtomic {
		return nil, fmt.Errorf("this push changes %d models, and one can change %d at most; push the folder in parts", len(p.changes), broker.MaxAtomic)
	}
	if err := p.check(ctx); err != nil {
		return nil, err
	}
	spared := p.touched()
	reports, err := p.apply(ctx)
	if !broker.Transient(err) {
		p.sweep(ctx, spared)
	}
	if err != nil {
		return nil, err
	}
	outcomes = slices.DeleteFunc(outcomes, func(outcome Outcome) bool {
		return outcome.Changed && !slices.ContainsFunc(p.changes, func(c *change) bool { return c.Model == outcome.Model })
	})
	for i := range outcomes {
		outcomes[i].Replicas = len(hosts(reports, outcomes[i].Model))
	}
	return outcomes, nil
}

// touched lists the models that the push brings and those that it replaces. Their files outlast it, however it ends:
// a replica may still be fetching them, and a push that mends or undoes this one need not send them again.
func (p *push) touched() []*spec.Model {
	var models []*spec.Model
	for _, c := range p.changes {
		models = append(append(models, c.Model), c.record.States()...)
	}
	return models
}

func (p *push) sweep(ctx context.Context, spared []*spec.Model) {
	if err := p.registry.SweepFiles(ctx, spared...); err != nil && ctx.Err() == nil {
		p.Log.Warn("old model files were not cleared", "error", err)
	}
}

func active(records map[string]registry.Record) func(string) (*spec.Model, bool) {
	return func(name string) (*spec.Model, bool) {
		model := records[name].Active
		return model, model != nil
	}
}

func hosts(reports []status.Report, model *spec.Model) []status.Report {
	return slices.DeleteFunc(slices.Clone(reports), func(report status.Report) bool { return !report.Hosts(model.Latest()) })
}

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
