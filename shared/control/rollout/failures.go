package rollout

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// noteBroken remembers a model that could not be read or loaded, or that the push's checks refuse.
func (p *push) noteBroken(model string, reason error) { p.broken[model] = reason }

// noteBreaking blames the changed steps of an ensemble that the push would break, since mending those ends the notice.
func (p *push) noteBreaking(ensemble *spec.Model, reason error) {
	for _, c := range p.changes {
		if !p.Force && ensemble.Calls(c.Model.Name) {
			p.noteBroken(c.Model.Name, reason)
		}
	}
}

// noteUnloadable leaves out the ensembles that only need another of them.
func (p *push) noteUnloadable(reasons map[*change]error) {
	for c, reason := range reasons {
		if !slices.ContainsFunc(p.changes, func(step *change) bool { return reasons[step] != nil && c.Model.Calls(step.Model.Name) }) {
			p.noteBroken(c.Model.Name, reason)
		}
	}
}

// publishEnd tells those who watch the mesh which models the push found broken. That replaces what was known of its models
// and of its folder, in which a broken model may since have been reverted or deleted. A failure that belongs to no model
// replaces only the last of its kind. Any good push ends that one, since its folder may be one that never existed.
func (p *push) publishEnd(ctx context.Context, dir string, outcomes []Outcome, failure error) {
	unowned := failure != nil && len(p.broken) == 0
	if unowned {
		// An overtaken push is not the last. A broker that is away or full cannot take a notice, and has a finding of its own.
		if errors.Is(failure, registry.ErrChanged) || broker.Transient(failure) || p.conn.DiskFull() {
			return
		}
		p.noteBroken("", failure)
	}
	host, _ := os.Hostname()
	path, _ := filepath.Abs(dir)
	origin := host + ":" + path
	var fresh []registry.FailedPush
	for _, model := range slices.Sorted(maps.Keys(p.broken)) {
		reason := infer.AsError(p.broken[model]).Shortened().Message
		fresh = append(fresh, registry.FailedPush{Model: model, Origin: origin, Time: time.Now().UTC(), Error: reason})
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	_, err := p.registry.NotePushes(ctx, func(old registry.FailedPush) bool {
		if unowned {
			return old.Model == ""
		}
		return old.Model == "" && failure == nil || old.Origin == origin || p.broken[old.Model] != nil ||
			slices.ContainsFunc(outcomes, func(outcome Outcome) bool { return outcome.Model.Name == old.Model })
	}, fresh...)
	if err != nil {
		p.Log.Warn("the dashboard and `jetinfer status` will not show how this push ended", "error", err)
	}
}
