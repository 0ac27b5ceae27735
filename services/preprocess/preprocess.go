// Package preprocess is the service that hosts CPU work: the built-in operations,
// and models that ask for it with `service: preprocess`.
package preprocess

import (
	"context"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/ops"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	return replica.Run(ctx, config, spec.ServicePreprocess, replica.Batching(Runtimes(), load.Device{}))
}

// Runtimes is runtimes.All, with operations that can be loaded.
func Runtimes() load.List {
	all := runtimes.All()
	for i, each := range all {
		if each.Traits().Name == spec.RuntimePreprocess {
			all[i] = ops.Runtime{}
		}
	}
	return all
}
