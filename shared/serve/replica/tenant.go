package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

const (
	// onCPU is the device of a revision that has fallen back.
	onCPU = "cpu"
	// linePoll is how often a tenant in line looks at the devices, and turnPoll how often the others look at claims or queues.
	linePoll = 50 * time.Millisecond
	turnPoll = 200 * time.Millisecond
	// vacancyPoll is how often a tenant without work looks for room that nobody wants.
	vacancyPoll = time.Second
	// workMemory is how long seen work keeps a place in line. Another replica's look at the queue can hide a task for a moment.
	workMemory = 3 * time.Second
)

// errNoGPU marks an obstacle for which an optional model uses the CPU.
var errNoGPU = errors.New("no GPU would do")

// tenant keeps a revision with `gpu` served: it waits for a device, loads, holds the
// device until another claim's turn has come, unloads, and waits again. A rollover
// without room for two copies is just such turns, between the old revision and the new.
type tenant struct {
	host     *host
	revision *revision
	log      *slog.Logger
	claim    *gpu.Claim
	// dir has its files. They are checked once, since that takes long and a turn should not.
	dir string
	// tried is set once it is known whether the revision loads. Until then it wants a device even without work.
	tried bool
	// resting is its standing while it has no device.
	resting standing
	// sawWork is when its queue last had work.
	sawWork time.Time
}

// run returns when ctx ends, or with the reason why the revision did not load.
func (t *tenant) run(ctx context.Context) error {
	h, v := t.host, t.revision.version
	err := h.replica.gpus.Host.CouldFit(*v.GPU)
	if err == nil {
		if err = t.takeTurns(ctx); !errors.Is(err, errNoGPU) {
			return err
		}
	} else if !v.GPU.Optional {
		return err
	}
	level := slog.LevelWarn
	if h.replica.gpus.Host.Count() == 0 {
		level = slog.LevelInfo // Every model of a Triton repository would warn.
	}
	t.log.Log(ctx, level, "using the CPU, since the GPU is optional", "reason", err)
	return h.keepLoaded(ctx, t.revision, onCPU)
}

func (t *tenant) takeTurns(ctx context.Context) (err error) {
	h, v := t.host, t.revision.version
	err = h.withFiles(ctx, v, func(dir string) error {
		t.dir = dir
		err := h.replica.gpus.Prepare(ctx, v, dir, t.log)
		if err != nil && v.GPU.Optional && v.Runtime == spec.RuntimeONNX && ctx.Err() == nil {
			return fmt.Errorf("%w: %w", errNoGPU, err) // Only ONNX Runtime needs other libraries than on the CPU.
		}
		return err
	})
	if err != nil {
		return err
	}
	if t.claim, err = h.replica.newClaim(ctx, v); err != nil {
		return err
	}
	defer t.claim.Release()
	for ctx.Err() == nil {
		device, err := t.awaitDevice(ctx)
		if err != nil {
			return err
		}
		if err := t.haveTurn(ctx, device); err != nil {
			return err
		}
		t.claim.Release()
	}
	return nil
}

// awaitDevice stands in line while the revision has work or is untried. Otherwise it takes only room that is free.
func (t *tenant) awaitDevice(ctx context.Context) (string, error) {
	var troubled bool
	var looked time.Time
	for {
		var answer gpu.Answer
		var err error
		pause := turnPoll
		switch {
		case !t.tried || t.hasWork(ctx):
			answer, err = t.claim.Demand()
			pause, looked = linePoll, time.Time{}
		case time.Since(looked) >= vacancyPoll:
			answer, _ = t.claim.TakeFree() // Nothing depends on it.
			looked = time.Now()
		}
		trouble := errors.Join(err, answer.Shortage)
		switch {
		case answer.Device != "":
			return answer.Device, nil
		case answer.Shortage != nil && !t.tried && t.revision.version.GPU.Optional:
			return "", fmt.Errorf("%w: %w", errNoGPU, answer.Shortage)
		case answer.Covered && !t.tried:
			t.log.Info("standing by, since the GPUs have no room for another replica")
			t.tried, t.resting = true, standing{awaitsGPU: true}
			t.host.tell(ctx, t.revision, t.resting)
		case trouble != nil && !troubled:
			t.host.fail(ctx, t.revision, trouble)
		case trouble == nil && troubled:
			t.host.tell(ctx, t.revision, t.resting)
		}
		if troubled = trouble != nil; broker.Sleep(ctx, pause) != nil {
			return "", context.Cause(ctx)
		}
	}
}

func (t *tenant) hasWork(ctx context.Context) bool {
	if t.revision.hasQueue.Load() && time.Since(t.sawWork) > workMemory/3 && t.host.worker.HasWork(ctx, t.revision.version) {
		t.sawWork = time.Now()
	}
	return time.Since(t.sawWork) < workMemory
}

// haveTurn loads the revision on a device that the claim holds, and has unloaded it when it returns.
func (t *tenant) haveTurn(ctx context.Context, device string) error {
	h, began := t.host, time.Now()
	target, unload, err := h.replica.gpus.LoadOn(device)(ctx, h.replica.Node, t.revision.version, t.dir)
	t.tried, t.sawWork = true, time.Time{}
	if err != nil {
		t.resting = standing{err: err}
		return err
	}
	defer unload()
	turn := beginTurn(target, time.Since(began))
	t.log.Info("loaded on a GPU", "device", device, "took", time.Since(began).Round(time.Millisecond))
	t.resting = standing{awaitsGPU: true, batches: target.Batch != nil}
	h.tell(ctx, t.revision, loaded(target, device))
	t.hold(ctx, turn)
	h.tell(ctx, t.revision, t.resting)
	t.drain(target, turn)
	return nil
}

// hold returns when the device is asked for and the turn is idle or over, or when ctx ends.
func (t *tenant) hold(ctx context.Context, turn *turn) {
	for {
		if !t.revision.hasQueue.Load() {
			turn.touch() // A staged revision is about to get work, unless its push has been abandoned.
		}
		phase := turn.phase(time.Now())
		asker, _ := t.claim.Keep(phase) // The reservation holds even if the folder cannot be read now.
		if asker != "" && (phase == gpu.Idle || turn.over(time.Now())) {
			t.log.Info("giving up the GPU", "to", asker, "idle", phase == gpu.Idle)
			return
		}
		if broker.Sleep(ctx, turnPoll) != nil {
			return
		}
	}
}

// drain waits for the work that has begun. Batches and tasks run to their end, or a long one
// would never finish. Streams and sequences have no end of their own, so a claim waits for them only so long.
func (t *tenant) drain(target *worker.Target, turn *turn) {
	idle := make(chan struct{})
	go func() {
		target.AwaitIdle()
		close(idle)
	}()
	var asked time.Time
	for {
		if asker, _ := t.claim.Keep(gpu.Leaving); asker != "" && asked.IsZero() {
			asked = time.Now()
		}
		if limit := t.host.replica.DrainTimeout; !asked.IsZero() && time.Since(asked) > limit {
			cause := infer.Errorf(infer.Unavailable, "%v had to give up its GPU to a model that had waited for %v", target.Version, limit)
			t.host.worker.Interrupt(target, turn.openSequences(), cause)
		}
		select {
		case <-idle:
			return
		case <-time.After(turnPoll):
		}
	}
}
