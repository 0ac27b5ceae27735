package replica

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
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
	// hasQueue is set once the revision is more than staged. It is the one field that both goroutines use.
	hasQueue atomic.Bool
	standing
	// retired is when its version left the registry, and replaced when another revision took over its version.
	retired, replaced time.Time
}

// standing is how far a revision's goroutine has got.
type standing struct {
	// target is nil while it is not loaded, and err is why the last try failed.
	target  *worker.Target
	err     error
	batches bool
	// device and awaitsGPU are as in status.Revision.
	device    string
	awaitsGPU bool
}

// works reports whether the revision can be given its version's queue.
func (s standing) works() bool { return s.target != nil || s.awaitsGPU }

func loaded(target *worker.Target, device string) standing {
	return standing{target: target, batches: target.Batch != nil, device: device}
}

// event is a change of standing. applied is closed once the worker knows of it.
type event struct {
	revision *revision
	standing
	applied chan struct{}
}

func (h *host) startRevision(v *spec.Version) *revision {
	ctx, drop := context.WithCancel(context.Background())
	r := &revision{version: v, drop: drop}
	keep := func(ctx context.Context) error { return h.keepLoaded(ctx, r, "") }
	if v.GPU != nil && h.replica.gpus != nil {
		keep = (&tenant{host: h, revision: r, log: h.log.With("version", v.Number)}).run
	}
	h.running.Go(func() {
		for pause := firstReload; ; pause = min(2*pause, maxReload) {
			began := time.Now()
			err := h.holdingFiles(ctx, v, keep)
			if ctx.Err() != nil {
				return
			}
			if time.Since(began) > 2*maxReload { // A revision that takes turns loads again and again, and had been well.
				pause = firstReload
			}
			h.fail(ctx, r, err)
			if broker.Sleep(ctx, pause) != nil {
				return
			}
		}
	})
	return r
}

// holdingFiles keeps a version's files in the cache until keep has unloaded it, since a model may open them at any time.
func (h *host) holdingFiles(ctx context.Context, v *spec.Version, keep func(context.Context) error) error {
	release, err := h.replica.Catalog.HoldFiles(ctx, v)
	if err != nil {
		return err
	}
	defer release()
	return keep(ctx)
}

// tell returns when the worker serves what the standing says, or the revision has been dropped.
func (h *host) tell(ctx context.Context, r *revision, s standing) {
	e := event{r, s, make(chan struct{})}
	select {
	case h.events <- e:
		<-e.applied
	case <-ctx.Done():
	}
}

func (h *host) fail(ctx context.Context, r *revision, err error) {
	h.log.Error("cannot load", "version", r.version.Number, "error", err)
	h.replica.Caller.WatchReplicas() // Its NATS callers should not wait if no other replica has done better.
	h.tell(ctx, r, standing{err: err})
}

// keepLoaded has a revision on the CPU until ctx ends. device is what reports say of that.
func (h *host) keepLoaded(ctx context.Context, r *revision, device string) error {
	var target *worker.Target
	var unload func()
	err := h.withFiles(ctx, r.version, func(dir string) (err error) {
		target, unload, err = h.replica.load(ctx, h.replica.Node, r.version, dir)
		return err
	})
	if err != nil {
		return err
	}
	h.tell(ctx, r, loaded(target, device))
	<-ctx.Done()
	target.AwaitIdle()
	unload()
	return nil
}

// withFiles fetches a version's files and calls use, within the replica's bound on loads.
func (h *host) withFiles(ctx context.Context, v *spec.Version, use func(dir string) error) error {
	r := h.replica
	select {
	case r.loads <- struct{}{}:
		defer func() { <-r.loads }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer time.AfterFunc(slowLoad, func() { h.log.Info("still loading", "version", v.Number) }).Stop()
	dir, err := r.Catalog.Checkout(ctx, v, r.hub)
	if err != nil {
		return err
	}
	return use(dir)
}
