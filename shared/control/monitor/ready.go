package monitor

import (
	"context"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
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
	obstacle := status.FindObstacle(reports, v)
	if obstacle == "" || obstacle == status.HeldByTasks {
		return nil
	}
	// A model that has scaled to zero answers too, only later.
	if model, err := m.node.Catalog.Model(ctx, v.Model); err == nil && model.ScalesToZero() && obstacle != status.LoadFailed &&
		slices.ContainsFunc(reports, func(report status.Report) bool { return report.Scales(v.Model) }) {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "%s", obstacle.Explain(v))
}
