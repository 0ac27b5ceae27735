// Package ensemble is the service that chains models into graphs.
package ensemble

import (
	"context"
	"runtime"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
	"github.com/jetinfer/jetinfer/services/ensemble/internal/flow"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/node"
	"github.com/jetinfer/jetinfer/shared/replica"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/worker"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	pool := callback.NewPool(runtime.GOMAXPROCS(0))
	defer pool.Close()
	load := func(_ context.Context, n *node.Node, v *spec.Version, _ string) (*worker.Target, func(), error) {
		handler, err := flow.NewHandler(n, v, pool)
		if err != nil {
			return nil, nil, err
		}
		return &worker.Target{Version: v, Handlers: []infer.Handler{handler}}, handler.Close, nil
	}
	return replica.Run(ctx, config, spec.ServiceEnsemble, load)
}
