package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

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
