// Package model is the service that hosts users' own models. It alone uses GPUs.
package model

import (
	"context"

	"github.com/jetinfer/jetinfer/services/model/internal/sharing"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	gpus := gpu.Open()
	if problem := gpus.Problem(); problem != nil && gpus.Count() > 0 {
		config.Log.Warn("not all GPUs can be used", "reason", problem)
	}
	all := runtimes.All()
	return replica.RunWithPlacer(ctx, config, spec.ServiceModel, replica.Batching(all, load.Device{}), &sharing.Placer{GPUs: gpus, Runtimes: all})
}
