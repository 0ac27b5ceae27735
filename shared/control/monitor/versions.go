package monitor

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// versionLoads describes each of a model's versions, in their order.
func (r recent) versionLoads(model *spec.Model) []status.VersionLoad {
	loads := make([]status.VersionLoad, len(model.Versions))
	for i, v := range model.Versions {
		own := recent{Tally: r.versions[v.Number], seconds: r.seconds}
		load := own.load()
		loads[i] = status.VersionLoad{
			Version: v.Number, Rate: load.Rate, ErrorRate: load.ErrorRate, LatencyP50MS: load.LatencyP50MS, LatencyP99MS: load.LatencyP99MS, ComputeMS: load.ComputeMS,
		}
		if v.Cache != nil {
			loads[i].CacheHits = new(round(ratio(float64(own.CacheHits), float64(own.CacheHits+own.CacheMisses))))
		}
	}
	return loads
}

// forScaling leaves out what no replica is to be started or kept for: the cache's hits, the shadow
// version's runs, and the share of the work that was done for the shadows of other models.
func (r recent) forScaling(model *spec.Model) recent {
	if model.Shadowed() {
		aside := r.versions[model.Shadow.Version]
		aside.Arrived, aside.CacheHits = 0, 0 // Those who name it are real callers.
		r.Tally = r.Since(aside)
	}
	r.Arrived = max(r.Arrived-r.CacheHits, 0)
	if r.Copies > 0 {
		share := float64(r.Arrived) / float64(r.Arrived+r.Copies)
		r.BusyTime, r.Handled = share*r.BusyTime, int64(share*float64(r.Handled))
	}
	return r
}

// Shadow reports on a model's shadow version, and includes each comparison that was made before the call.
func (m *Monitor) Shadow(ctx context.Context, name string) (*status.ShadowReport, error) {
	if _, err := m.node.Catalog.Model(ctx, name); err != nil {
		return nil, err
	}
	m.observer.Refresh(ctx)
	report := m.shadow(name)
	if report == nil {
		return nil, infer.Errorf(infer.NotFound, "model %q has no shadow; give it one in its model.yaml, as in `shadow: {version: 2, share: 0.1}`", name)
	}
	return report, nil
}

// shadow is nil for a model without one.
func (m *Monitor) shadow(name string) *status.ShadowReport {
	state := m.node.Catalog.State()
	model, found := state.Model(name)
	if !found || !model.Shadowed() {
		return nil
	}
	v, err := model.Version(model.Shadow.Version)
	if err != nil {
		return nil
	}
	report := &status.ShadowReport{Model: name, Version: v.Number, Revision: v.Revision, Share: model.Shadow.Share, Tolerance: model.Shadow.Tolerance}
	report.Fill(m.observer.Trial(name, state.Trial(name)))
	return report
}
