// Package ensemble is the service that chains models into graphs.
package ensemble

import (
	"context"
	"fmt"
	"runtime"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
	"github.com/jetinfer/jetinfer/services/ensemble/internal/flow"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// The values of Config.Callbacks.
const (
	CallbacksPool   = "pool"
	CallbacksInline = "inline"
)

// Config sets up one replica.
type Config struct {
	replica.Config
	// Callbacks says where the work after a finished step runs. Empty means CallbacksPool.
	Callbacks string
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	var workers int
	switch config.Callbacks {
	case CallbacksPool, "":
		workers = max(runtime.GOMAXPROCS(0)-1, 1) // The goroutine that receives replies needs a CPU too.
	case CallbacksInline:
	default:
		return fmt.Errorf("--callbacks is %q; use %s or %s", config.Callbacks, CallbacksPool, CallbacksInline)
	}
	pool := callback.NewPool(workers)
	defer pool.Close()
	var memory flow.Memory
	load := func(_ context.Context, n *node.Node, v *spec.Version, _ string) (*worker.Target, func(), error) {
		handler, err := flow.NewHandler(n, v, pool, &memory)
		if err != nil {
			return nil, nil, err
		}
		return &worker.Target{Version: v, Handlers: []infer.Handler{handler}, Admits: handler.Admits(), AnyRevision: true, Delegates: true, Resumable: true}, handler.Close, nil
	}
	return replica.Run(ctx, config.Config, spec.ServiceEnsemble, load)
}
