package rollout

import (
	"context"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// activate makes all staged models active in one write, so that no process ever sees a part of the push.
func (p *push) activate(ctx context.Context) error {
	records := map[string]registry.Record{}
	for _, c := range p.changes {
		record := c.record
		record.Active, record.Staged = c.Model, nil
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

// awaitSwitch returns once a new request gets what was pushed: the replicas of the versions serve
// them, and those of ensembles, which choose the revisions of their steps, have heard of the push.
func (p *push) awaitSwitch(ctx context.Context, observer *status.Observer, versions []*spec.Version) error {
	if err := awaitState(ctx, observer, versions, status.Serving, p.Log); err != nil {
		return err
	}
	behind := func(report status.Report) bool {
		return report.Service == spec.ServiceEnsemble && !report.Draining && report.Registry < p.changes[0].record.Sequence()
	}
	if err := observer.Await(ctx, func(reports []status.Report) bool { return !slices.ContainsFunc(reports, behind) }); err != nil {
		return fmt.Errorf("stopped waiting for the replicas of ensembles: %w", err)
	}
	return nil
}
