// Package rollout changes what the mesh serves without failing a request. A push
// first stages its models, waits until the running replicas have loaded them, and
// only then makes them active, all in one write; if one fails to load, nothing changes. Only a model
// of a Triton repository is left out instead.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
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
	// FollowLinks is as in modeldir.Options.
	FollowLinks bool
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
		return c.record.Active != nil && slices.ContainsFunc(c.record.Active.Versions, func(old *spec.Version) bool { return old.Revision == v.Revision })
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
	p := &push{Options: options, conn: conn}
	err := registry.Found(ctx, conn, options.Copies)
	if err == nil {
		err = broker.SetCopies(ctx, conn.JS, options.Copies)
	}
	if err != nil {
		return nil, err
	}
	if p.registry, err = registry.Open(ctx, conn); err != nil {
		return nil, err
	}
	if p.records, err = p.registry.All(ctx); err != nil {
		return nil, err
	}
	var only map[string]bool
	if p.choose != nil {
		if only, err = p.choose(ctx, p.records); err != nil {
			return nil, err
		}
	}
	folders, err := modeldir.Load(ctx, dir, runtimes.Readers(), active(p.records), modeldir.Options{
		Hub: hub.NewClient(p.Log), Log: p.Log, Refuse: p.warnLeftOut, FollowLinks: p.FollowLinks, Only: only,
	})
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(folders))
	for i, folder := range folders {
		c := &change{Folder: folder, record: p.records[folder.Model.Name]}
		if outcomes[i] = (Outcome{Model: c.Model, Changed: c.differs()}); c.differs() {
			p.changes = append(p.changes, c)
		} else if err := queue.Provision(ctx, conn.JS, c.Model); err != nil {
			return nil, err
		}
	}
	if len(p.changes) == 0 {
		return outcomes, nil
	}
	if conn.DiskFull() {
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

func (p *push) apply(ctx context.Context) ([]status.Report, error) {
	observer, err := status.Observe(p.conn)
	if err != nil {
		return nil, err
	}
	defer observer.Close()
	rollCall := time.Now()
	defer p.unstage(ctx)
	for _, c := range p.changes {
		if err := p.stage(ctx, c); err != nil {
			return nil, err
		}
	}
	if err := p.awaitRollCall(ctx, observer, rollCall); err != nil {
		return nil, err
	}
	versions, err := p.awaitLoadable(ctx, observer)
	if err != nil {
		return nil, fmt.Errorf("%w\nnothing was changed, and what was serving still serves", err)
	}
	for _, c := range p.changes {
		if err := queue.Provision(ctx, p.conn.JS, c.Model); err != nil {
			return nil, err
		}
	}
	// An interruption would leave it unknown whether the push was made. The client bounds each request.
	if err := p.activate(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	switching, cancel := context.WithTimeout(ctx, switchTimeout)
	defer cancel()
	if err := p.awaitSwitch(switching, observer, versions); err != nil && ctx.Err() == nil {
		p.Log.Warn("the push is done, but not every replica has switched", "error", err)
	}
	return observer.Reports(), nil
}

// awaitRollCall listens for longer while a model that may have callers shows no replica.
// If a busy one were overlooked, a version that cannot load would get those callers.
func (p *push) awaitRollCall(ctx context.Context, observer *status.Observer, began time.Time) error {
	if p.NewBroker {
		return nil
	}
	if err := broker.Sleep(ctx, status.RollCallTime-time.Since(began)); err != nil {
		return err
	}
	allHeard := func(reports []status.Report) bool {
		return !slices.ContainsFunc(p.changes, func(c *change) bool {
			return c.record.Active != nil && len(hosts(reports, c.record.Active)) == 0
		})
	}
	if !allHeard(observer.Reports()) {
		p.Log.Info("listening for replicas")
		listening, cancel := context.WithDeadline(ctx, began.Add(lateReportTime))
		defer cancel()
		_ = observer.Await(listening, allHeard) // There may be none.
	}
	return context.Cause(ctx)
}

// awaitLoaded also ends when another push replaces a staged record, since replicas then drop these versions.
func (p *push) awaitLoaded(ctx context.Context, observer *status.Observer, versions []*spec.Version) error {
	var confirming sync.WaitGroup
	defer confirming.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	confirming.Go(func() {
		for broker.Sleep(ctx, confirmInterval) == nil {
			for _, c := range p.changes {
				if err := p.registry.Confirm(ctx, c.Model.Name, c.record); errors.Is(err, registry.ErrChanged) {
					stop(err)
				}
			}
		}
	})
	return awaitState(ctx, observer, versions, status.Loaded, p.Log)
}

func (p *push) stage(ctx context.Context, c *change) error {
	var files []spec.File
	for _, v := range c.fresh() {
		files = append(files, v.Files...)
	}
	return p.registry.Upload(ctx, files, c.Paths, func() error { return p.store(ctx, c, c.record.Active, c.Model) })
}

// unstage withdraws what did not become active, so that replicas unload it.
func (p *push) unstage(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	for _, c := range p.changes {
		if c.record.Staged != c.Model {
			continue
		}
		if err := p.store(ctx, c, c.record.Active, nil); err != nil && !errors.Is(err, registry.ErrChanged) {
			p.Log.Warn("replicas keep an unused revision until the next push", "error", err)
		}
	}
}

func (p *push) store(ctx context.Context, c *change, active, staged *spec.Model) error {
	record := c.record
	record.Active, record.Staged = active, staged
	record, err := p.registry.Put(ctx, c.Model.Name, record)
	if err == nil {
		c.record = record
	}
	return err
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
