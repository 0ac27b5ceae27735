package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// apply takes the changes through staging, loading and activation.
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
	var versions []*spec.Version
	err = p.awaitRollCall(ctx, observer, rollCall)
	if err == nil {
		versions, err = p.awaitLoadable(ctx, observer)
	}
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
	// A write that an interruption cut short might still be stored, and unstage would not know of it.
	return p.registry.Upload(ctx, files, c.Paths, func() error { return p.store(context.WithoutCancel(ctx), c, c.record.Active, c.Model) })
}

// dropStaged withdraws, on a broker that has just started, what killed pushes have left. Replicas would load it at every start.
func (p *push) dropStaged(ctx context.Context) (err error) {
	for name, record := range p.records {
		if !p.NewBroker || record.Staged == nil {
			continue
		}
		record.Staged = nil
		p.records[name], err = p.registry.Put(ctx, name, record)
		if err != nil {
			return err
		}
		if record.Active == nil {
			delete(p.records, name)
		}
	}
	return nil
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

// activate makes all staged models active in one write, so that no process ever sees a part of the push.
func (p *push) activate(ctx context.Context) error {
	records := map[string]registry.Record{}
	for _, c := range p.changes {
		record := c.record
		record.Active, record.Staged, record.Unloaded = c.Model, nil, false
		records[c.Model.Name] = record
	}
	if err := p.registry.PutAll(ctx, records); err != nil {
		return err
	}
	for _, c := range p.changes {
		// The previous versions' consumers stay until the next push, for calls already on their way.
		if err := queue.Prune(ctx, p.conn.JS, c.record.States()...); err != nil {
			p.Log.Warn("the queues of dropped versions stay until the next push", "model", c.Model.Name, "error", err)
		}
		c.record = records[c.Model.Name]
	}
	return nil
}

// awaitSwitch returns once a new request gets what was pushed: the replicas of the versions serve them, and all
// who choose revisions or keep answers have heard of the push. A gateway of an earlier release keeps none, and does not say.
func (p *push) awaitSwitch(ctx context.Context, observer *status.Observer, versions []*spec.Version) error {
	if err := awaitState(ctx, observer, versions, status.Serving, p.Log); err != nil {
		return err
	}
	behind := func(report status.Report) bool {
		return (report.Service == spec.ServiceEnsemble || report.Registry > 0) && !report.Draining && report.Registry < p.changes[0].record.Sequence()
	}
	if err := observer.Await(ctx, func(reports []status.Report) bool { return !slices.ContainsFunc(reports, behind) }); err != nil {
		return fmt.Errorf("stopped waiting for the processes that call these models: %w", err)
	}
	return nil
}

func (p *push) warnLeftOut(model string, reason error) {
	p.Log.Warn(fmt.Sprintf("model %s is left out: %v", model, reason))
}

// awaitLoadable returns the fresh versions once replicas have loaded them. Models of a Triton
// repository that fail are dropped from the push, as long as another change is left.
func (p *push) awaitLoadable(ctx context.Context, observer *status.Observer) ([]*spec.Version, error) {
	for {
		var versions []*spec.Version
		for _, c := range p.changes {
			versions = append(versions, c.fresh()...)
		}
		err := p.awaitLoaded(ctx, observer, versions)
		if err == nil {
			return versions, nil
		}
		reasons := p.unloadable(observer.Reports())
		p.noteUnloadable(reasons)
		if ctx.Err() != nil || len(reasons) == 0 || len(reasons) == len(p.changes) ||
			slices.ContainsFunc(p.changes, func(c *change) bool { return reasons[c] != nil && !c.Triton }) {
			return nil, err
		}
		if err := p.leaveOut(ctx, reasons); err != nil {
			return nil, err
		}
	}
}

// unloadable finds the changes that failed on a replica, and the changed ensembles that need them.
func (p *push) unloadable(reports []status.Report) map[*change]error {
	reasons := map[*change]error{}
	for i, c := range p.changes {
		for _, step := range p.changes[:i] {
			if reasons[step] != nil && c.Model.Calls(step.Model.Name) {
				reasons[c] = fmt.Errorf("the ensemble needs model %q, which cannot be served", step.Model.Name)
			}
		}
		for _, v := range c.fresh() {
			for _, report := range reports {
				if revision, _ := report.Revision(v); report.Hosts(v) && revision.State == status.Failed {
					reasons[c] = loadError(v, report, revision)
				}
			}
		}
	}
	return reasons
}

func (p *push) leaveOut(ctx context.Context, reasons map[*change]error) error {
	for _, c := range p.changes {
		if reason := reasons[c]; reason != nil {
			if err := p.store(ctx, c, c.record.Active, nil); err != nil {
				return errors.Join(reason, err)
			}
			p.warnLeftOut(c.Model.Name, reason)
		}
	}
	p.changes = slices.DeleteFunc(p.changes, func(c *change) bool { return reasons[c] != nil })
	// An ensemble that keeps its earlier revision must suit the steps that still change.
	return p.check(ctx)
}
