// Package preprocess is the service that hosts CPU work: the built-in operations,
// and models that ask for it with `service: preprocess`.
package preprocess

import (
	"context"
	"log/slog"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/ops"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	return replica.Run(ctx, config, spec.ServicePreprocess, replica.Batching(loadRunners))
}

func loadRunners(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) ([]infer.Runner, error) {
	if v.Runtime != spec.RuntimePreprocess {
		return load.Load(ctx, v, dir, log)
	}
	return load.Each(v, func() (infer.Runner, error) { return ops.Load(ctx, v, dir, log) })
}
