package monitor

import (
	"context"
	"slices"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/status"
)

// CheckReady says what a version, or a step of it, lacks to answer.
func (m *Monitor) CheckReady(ctx context.Context, v *spec.Version) error {
	return m.checkReady(ctx, m.Reports(), v)
}

func (m *Monitor) checkReady(ctx context.Context, reports []status.Report, v *spec.Version) error {
	if err := m.checkServed(ctx, reports, v); err != nil || v.Ensemble == nil {
		return err
	}
	for _, step := range v.Ensemble.Steps {
		if step.Model == "" {
			continue
		}
		member, err := m.node.Catalog.Resolve(ctx, step.Model, step.Version)
		if err == nil {
			err = m.checkReady(ctx, reports, member)
		}
		if err != nil {
			return infer.Errorf(infer.Unavailable, "step %q of ensemble %q: %v", step.Name, v.Model, err)
		}
	}
	return nil
}

func (m *Monitor) checkServed(ctx context.Context, reports []status.Report, v *spec.Version) error {
	if slices.ContainsFunc(reports, func(report status.Report) bool { return report.Serves(v.Model, v.Number) }) {
		return nil
	}
	for _, report := range reports {
		if revision, ok := report.Revision(v); ok && revision.State == status.Failed {
			// The reason is a traceback or an installer's output, which is not for callers.
			return infer.Errorf(infer.Unavailable, "%v failed to load; `jetinfer status` and the replica's log say why", v)
		}
	}
	// A model that has scaled to zero answers too, only later.
	if model, err := m.node.Catalog.Model(ctx, v.Model); err == nil && model.ScalesToZero() &&
		slices.ContainsFunc(reports, func(report status.Report) bool { return report.Scales(v.Model) }) {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "%v has no replica that is ready; `jetinfer %s %s` starts one", v, v.Service, v.Model)
}
