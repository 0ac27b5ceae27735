package replica

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// A load may fail for a passing reason, such as the network, so it is tried again.
const (
	firstReload = 5 * time.Second
	maxReload   = 5 * time.Minute
)

// slowLoad is when a user begins to wonder what the replica is doing.
const slowLoad = 3 * time.Second

// Placer is the hook for a service that decides where and when its revisions are loaded, as the
// model service does to share GPUs. Without one, each is loaded at once and stays until it is dropped.
type Placer interface {
	// Start is called once, when the replica has joined the mesh and before any Place.
	Start(n *node.Node)
	// Place takes the place of Revision.KeepLoaded, and has its contract. In between it may
	// load and unload the revision any number of times, and reports each with SetState.
	Place(ctx context.Context, r *Revision) error
}

// Revision is one revision that a replica hosts. It has a goroutine of its own, which loads it, tries again after a
// failure, and unloads it once the host has dropped it. The exported fields and the methods are for that goroutine.
type Revision struct {
	Version *spec.Version
	Node    *node.Node
	// Worker serves all revisions of the model, except those of a shadow version.
	Worker *worker.Worker
	Log    *slog.Logger

	host     *host
	hasQueue atomic.Bool

	// The rest belongs to the host's goroutine.
	drop  context.CancelFunc
	state State
	// retired is when its version left the registry, and replaced when another revision took over its version.
	retired, replaced time.Time
	// assigned is set once a worker has had it, aside if that is the shadow's, and moving while it waits to go to the other.
	assigned, aside, moving bool
}

// State is how far a revision's goroutine has got. The zero value means that it is loading.
type State struct {
	// Target is nil while the revision is not loaded, and Err is why the last try failed.
	Target *worker.Target
	Err    error
	// Batches, Device and AwaitsGPU are as in status.Revision.
	Batches   bool
	Device    string
	AwaitsGPU bool
}

// Loaded is the state of a revision that can work now.
func Loaded(target *worker.Target, device string) State {
	return State{Target: target, Batches: target.Batch != nil, Device: device}
}

// works reports whether the revision can be given its version's queue.
func (s State) works() bool { return s.Target != nil || s.AwaitsGPU && s.Err == nil }

// event is a change of state. applied is closed once the worker knows of it.
type event struct {
	revision *Revision
	state    State
	applied  chan struct{}
}

func (h *host) startRevision(v *spec.Version) *Revision {
	ctx, drop := context.WithCancel(context.Background())
	r := &Revision{Version: v, Node: h.replica.Node, Worker: h.worker, Log: h.log.With("version", v.Number), host: h, drop: drop}
	h.running.Go(func() {
		for pause := firstReload; ; pause = min(2*pause, maxReload) {
			began := time.Now()
			err := r.place(ctx)
			if ctx.Err() != nil {
				return
			}
			if time.Since(began) > 2*maxReload { // A Placer may load it again and again, and it had long been well.
				pause = firstReload
			}
			r.Log.Error("cannot load", "error", err)
			r.Node.Caller.WatchReplicas() // Its NATS callers should not wait if no other replica has done better.
			r.SetState(ctx, State{Err: err})
			if broker.Sleep(ctx, pause) != nil {
				return
			}
		}
	})
	return r
}

// place keeps the files in the cache until the revision is unloaded, since a model may open them at any time.
func (r *Revision) place(ctx context.Context) error {
	unlock, err := r.host.replica.files.Lock(ctx, r.Version)
	if err != nil {
		return err
	}
	defer unlock()
	if placer := r.host.replica.placer; placer != nil {
		return placer.Place(ctx, r)
	}
	return r.KeepLoaded(ctx, "")
}

// HasQueue reports whether the revision has become active. One that is only staged has no work yet.
func (r *Revision) HasQueue() bool { return r.hasQueue.Load() }

// SetState returns when the worker serves what the state says, or the revision has been dropped.
func (r *Revision) SetState(ctx context.Context, state State) {
	e := event{r, state, make(chan struct{})}
	select {
	case r.host.events <- e:
		<-e.applied
	case <-ctx.Done():
	}
}

// KeepLoaded loads the revision with the service's Loader, and has it served until ctx ends. It returns
// after the last job and the unloading, or at once if the load fails. device is what reports are to show.
func (r *Revision) KeepLoaded(ctx context.Context, device string) error {
	var target *worker.Target
	var unload func()
	err := r.WithFiles(ctx, func(dir string) (err error) {
		target, unload, err = r.host.replica.load(ctx, r.Node, r.Version, dir)
		return err
	})
	if err != nil {
		return err
	}
	r.SetState(ctx, Loaded(target, device))
	<-ctx.Done()
	target.AwaitIdle()
	unload()
	return nil
}

// WithFiles fetches the revision's files and calls use, within the replica's bound on loads. dir stays valid after that.
func (r *Revision) WithFiles(ctx context.Context, use func(dir string) error) error {
	replica := r.host.replica
	select {
	case replica.loads <- struct{}{}:
		defer func() { <-replica.loads }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer time.AfterFunc(slowLoad, func() { r.Log.Info("still loading") }).Stop()
	dir, err := replica.files.Checkout(ctx, r.Version)
	if err != nil {
		return err
	}
	return use(dir)
}
