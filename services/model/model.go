// Package model is the service that hosts ONNX and Python models.
package model

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/replica"
	"github.com/jetinfer/jetinfer/shared/runtimes"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	return replica.Run(ctx, config, spec.ServiceModel, replica.Batching(runtimes.Load))
}
