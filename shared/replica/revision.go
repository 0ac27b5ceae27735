package replica

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/worker"
)

// A load may fail for a passing reason, such as the network, so it is tried again.
const (
	firstReload = 5 * time.Second
	maxReload   = 5 * time.Minute
)

// slowLoad is when a user begins to wonder what the replica is doing.
const slowLoad = 3 * time.Second

// revision is a host's view of one revision. A goroutine of its own loads it,
// and unloads it after drop.
type revision struct {
	version *spec.Version
	drop    context.CancelFunc
	// target is nil until it has loaded, and err is why the last try failed.
	target *worker.Target
	err    error
	// retired is when its version left the registry.
	retired time.Time
}

// event is the outcome of a load.
type event struct {
	revision *revision
	target   *worker.Target
	err      error
}

func (h *host) startRevision(v *spec.Version) *revision {
	ctx, drop := context.WithCancel(context.Background())
	r := &revision{version: v, drop: drop}
	h.running.Go(func() {
		for pause := firstReload; ; pause = min(2*pause, maxReload) {
			target, unload, err := h.load(ctx, v)
			select {
			case h.events <- event{r, target, err}:
			case <-ctx.Done():
			}
			if err == nil {
				<-ctx.Done()
				target.AwaitIdle()
				unload()
				return
			}
			if ctx.Err() == nil {
				h.log.Error("cannot load", "version", v.Number, "error", err)
			}
			if broker.Sleep(ctx, pause) != nil {
				return
			}
		}
	})
	return r
}

func (h *host) load(ctx context.Context, v *spec.Version) (*worker.Target, func(), error) {
	r := h.replica
	select {
	case r.loads <- struct{}{}:
		defer func() { <-r.loads }()
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
	defer time.AfterFunc(slowLoad, func() { h.log.Info("still loading", "version", v.Number) }).Stop()
	dir, err := r.Catalog.Checkout(ctx, v, r.hub)
	if err != nil {
		return nil, nil, err
	}
	return r.load(ctx, r.Node, v, dir)
}
