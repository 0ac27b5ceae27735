package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// check refuses a push that would strand queued work or break an ensemble.
func (p *push) check(ctx context.Context) error {
	var problems []error
	for _, c := range p.changes {
		if c.record.Active == nil {
			continue
		}
		for _, old := range c.record.Active.Versions {
			if err := p.checkVersion(ctx, old, c.Model); err != nil {
				problems = append(problems, err)
				p.noteBroken(c.Model.Name, err)
			}
		}
	}
	broken := p.checkEnsembles()
	if broken != nil && p.Force {
		p.Log.Warn(broken.Error())
		broken = nil
	}
	return errors.Join(broken, errors.Join(problems...))
}

func (p *push) checkVersion(ctx context.Context, old *spec.Version, model *spec.Model) error {
	v, missing := model.Version(old.Number)
	if missing != nil {
		// Replicas finish the live requests of a version that goes, but tasks may wait for days.
		tasks, err := queue.Backlog(ctx, p.conn.JS, infer.Tasks, old)
		if tasks > 0 {
			return fmt.Errorf("%v is no longer in the folder, but has %d unfinished tasks; keep it until they finish, or cancel them", old, tasks)
		}
		return err
	}
	if v.SameSignature(old) {
		return nil
	}
	advice := fmt.Sprintf("keep the old files in folder %s/%d and put the new ones in %[1]s/%[3]d", model.Name, old.Number, model.Latest().Number+1)
	changed := "inputs or outputs"
	if v.Streaming != old.Streaming || v.CanStream() != old.CanStream() || (v.Sequence == nil) != (old.Sequence == nil) {
		changed = "streaming or sequence settings"
	}
	if !p.Force {
		return fmt.Errorf("the %s of %v have changed, which would break its callers; %s, or pass --force", changed, old, advice)
	}
	backlog, err := queue.TotalBacklog(ctx, p.conn.JS, old)
	if backlog == 0 && err == nil {
		backlog, err = countDirect(ctx, p.conn, model)
	}
	if backlog > 0 {
		return fmt.Errorf("the %s of %v have changed, but %d requests are queued for the old ones; %s", changed, old, backlog, advice)
	}
	return err
}

// checkEnsembles compiles the stored ensembles against the models as they will be.
func (p *push) checkEnsembles() error {
	after := maps.Clone(p.records)
	for _, c := range p.changes {
		after[c.Model.Name] = registry.Record{Active: c.Model}
	}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(after)) {
		model := after[name].Active
		if model == nil || !slices.ContainsFunc(p.changes, func(c *change) bool { return model.Calls(c.Model.Name) }) {
			continue
		}
		for _, v := range model.Versions {
			if err := graph.Recheck(v, active(after)); err != nil {
				err = fmt.Errorf("this push breaks ensemble %q version %d: %w", name, v.Number, err)
				problems = append(problems, err)
				p.noteBreaking(model, err)
			}
		}
	}
	return errors.Join(problems...)
}
