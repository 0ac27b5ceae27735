// Package inventory describes the mesh's models in Triton's terms, for the HTTP and the gRPC API alike.
// Wherever it takes a version, that is a caller's text, and empty for the default.
package inventory

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// Inventory answers questions about models.
type Inventory struct {
	catalog *registry.Catalog
	mesh    *monitor.Monitor
}

// New returns a view of the catalog and the mesh, with no state of its own.
func New(catalog *registry.Catalog, mesh *monitor.Monitor) Inventory {
	return Inventory{catalog: catalog, mesh: mesh}
}

// Addressed returns a model, and the versions that a call with that name and version may reach, in rising order.
func (i Inventory) Addressed(ctx context.Context, name, version string) (*spec.Model, []*spec.Version, error) {
	number, err := ingress.ParseVersion(version)
	if err != nil {
		return nil, nil, err
	}
	model, err := i.catalog.Model(ctx, name)
	if err != nil {
		return nil, nil, MarkUnknown(err)
	}
	versions, err := model.Addressed(number)
	return model, versions, MarkUnknown(err)
}

// MarkUnknown starts the error for a missing model or version as Triton does, since its clients match on those words.
func MarkUnknown(err error) error {
	if infer.HasCode(err, infer.NotFound) {
		return fmt.Errorf("%s: %w", "Request for unknown model", err)
	}
	return err
}

// CheckReady says why a call with that name and version might find nobody to answer it.
func (i Inventory) CheckReady(ctx context.Context, name, version string) error {
	_, versions, err := i.Addressed(ctx, name, version)
	if err != nil {
		return err
	}
	for _, v := range versions {
		if err := i.mesh.CheckReady(ctx, v); err != nil {
			return err
		}
	}
	return nil
}

// Index lists every version of every model, or only those that are ready.
func (i Inventory) Index(ctx context.Context, onlyReady bool) []*inference.RepositoryIndexResponse_ModelIndex {
	var index []*inference.RepositoryIndexResponse_ModelIndex
	for _, model := range i.catalog.Visible(ctx) {
		for _, v := range model.Versions {
			entry := &inference.RepositoryIndexResponse_ModelIndex{Name: v.Model, Version: strconv.Itoa(v.Number), State: "READY"}
			if err := i.mesh.CheckReady(ctx, v); err != nil {
				if onlyReady {
					continue
				}
				entry.State, entry.Reason = i.whyNotReady(v, err)
			}
			index = append(index, entry)
		}
	}
	return index
}

// Statistics covers all models if name is empty, and all versions if version is.
func (i Inventory) Statistics(ctx context.Context, name, version string) (*inference.ModelStatisticsResponse, error) {
	if name != "" || version != "" {
		if _, _, err := i.Addressed(ctx, name, version); err != nil {
			return nil, err
		}
	}
	number, _ := ingress.ParseVersion(version) // Addressed has checked it.
	response := &inference.ModelStatisticsResponse{}
	for _, s := range i.mesh.Statistics(ctx) {
		if (name == "" || s.Model == name) && (number == 0 || s.Version == number) {
			response.ModelStats = append(response.ModelStats, modelStatistics(s))
		}
	}
	return response, nil
}

// modelStatistics fills every duration, since perf_analyzer reads them all unchecked.
func modelStatistics(s monitor.Statistics) *inference.ModelStatistics {
	untimed := monitor.Timed{Count: s.Compute.Count}
	statistics := &inference.ModelStatistics{
		Name: s.Model, Version: strconv.Itoa(s.Version), InferenceCount: uint64(s.Rows), ExecutionCount: uint64(s.Runs),
		InferenceStats: &inference.InferStatistics{
			Success: duration(s.Succeeded), Fail: duration(s.Failed), Queue: duration(s.Queue),
			ComputeInput: duration(untimed), ComputeInfer: duration(s.Compute), ComputeOutput: duration(untimed),
			CacheHit: duration(monitor.Timed{Count: s.CacheHits}), CacheMiss: duration(monitor.Timed{Count: s.CacheMisses}),
		},
	}
	if !s.Last.IsZero() {
		statistics.LastInference = uint64(s.Last.UnixMilli())
	}
	return statistics
}

func duration(t monitor.Timed) *inference.StatisticDuration {
	return &inference.StatisticDuration{Count: uint64(t.Count), Ns: uint64(t.Total)}
}
