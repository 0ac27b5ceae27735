package sharing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

const (
	// onCPU is the device of a revision that has fallen back.
	onCPU = "cpu"
	// linePoll is how often a tenant in line looks at the devices, and turnPoll how often the others look at reservations or queues.
	linePoll = 50 * time.Millisecond
	turnPoll = 200 * time.Millisecond
	// vacancyPoll is how often a tenant without work looks for room that nobody wants.
	vacancyPoll = time.Second
	// workMemory is how long seen work keeps a place in line. Another replica's look at the queue can hide a task for a moment.
	workMemory = 3 * time.Second
)

// errNoGPU marks an obstacle for which an optional model uses the CPU.
var errNoGPU = errors.New("no GPU would do")

// tenant keeps a revision with `gpu` served: it waits for a device, loads, stays until another revision
// asks for the device and its own turn is idle or over, finishes its work, unloads, and waits again.
// Meanwhile its requests wait in their queue. A rollover without room for two copies is just such
// turns, between the old revision and the new.
type tenant struct {
	*replica.Revision
	runtimes load.List
	// gpus are the devices that suit its runtime.
	gpus        *gpu.Host
	reservation *gpu.Reservation
	// dir has its files. They are checked once, since that takes long and a turn should not.
	dir string
	// tried is set once it is known whether the revision loads. Until then it wants a device even without work.
	tried bool
	// resting is its state while it has no device.
	resting replica.State
	// sawWork is when its queue last had work.
	sawWork time.Time
}

func (t *tenant) takeTurns(ctx context.Context) error {
	v := t.Version
	err := t.WithFiles(ctx, func(dir string) error {
		t.dir = dir
		err := t.runtimes.Prepare(ctx, load.Request{Version: v, Dir: dir, Log: t.Log})
		if _, onlyGPU := errors.AsType[*load.GPUError](err); onlyGPU && v.GPU.Optional && ctx.Err() == nil {
			return fmt.Errorf("%w: %w", errNoGPU, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	t.reservation, err = newReservation(ctx, t.gpus, t.Node, v)
	if err != nil {
		return err
	}
	defer t.reservation.Release()
	for ctx.Err() == nil {
		device, err := t.awaitDevice(ctx)
		if err != nil {
			return err
		}
		err = t.haveTurn(ctx, device)
		if err != nil && v.GPU.Optional && child.UnusableGPU(err.Error()) {
			return fmt.Errorf("%w: %w", errNoGPU, err)
		} else if err != nil {
			return err
		}
		t.reservation.Release()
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
			answer, err = t.reservation.Demand()
			pause, looked = linePoll, time.Time{}
		case time.Since(looked) >= vacancyPoll:
			answer, _ = t.reservation.TakeFree() // Nothing depends on it.
			looked = time.Now()
		}
		trouble := errors.Join(err, answer.Shortage)
		switch {
		case answer.Device != "":
			return answer.Device, nil
		case answer.Shortage != nil && !t.tried && t.Version.GPU.Optional:
			return "", fmt.Errorf("%w: %w", errNoGPU, answer.Shortage)
		case answer.Covered && !t.tried:
			t.Log.Info("standing by, since the GPUs have no room for another replica")
			t.tried, t.resting = true, replica.State{AwaitsGPU: true}
			t.SetState(ctx, t.resting)
		case trouble != nil && !troubled:
			t.Log.Error("cannot load", "error", trouble)
			t.SetState(ctx, replica.State{Err: trouble, AwaitsGPU: true})
		case trouble == nil && troubled:
			t.SetState(ctx, t.resting)
		}
		troubled = trouble != nil
		if broker.Sleep(ctx, pause) != nil {
			return "", context.Cause(ctx)
		}
	}
}

func (t *tenant) hasWork(ctx context.Context) bool {
	if t.HasQueue() && time.Since(t.sawWork) > workMemory/3 && t.Worker.HasWork(ctx, t.Version) {
		t.sawWork = time.Now()
	}
	return time.Since(t.sawWork) < workMemory
}

// haveTurn loads the revision on a device that the reservation holds, and has unloaded it when it returns.
func (t *tenant) haveTurn(ctx context.Context, device string) error {
	began := time.Now()
	loader := replica.Batching(t.runtimes, load.Device{UUID: device, Memory: t.Version.GPU.Memory})
	target, unload, err := loader(ctx, t.Node, t.Version, t.dir)
	t.tried, t.sawWork = true, time.Time{}
	if err != nil {
		t.resting = replica.State{Err: err}
		return err
	}
	defer unload()
	turn := beginTurn(target, time.Since(began))
	t.Log.Info("loaded on a GPU", "device", device, "took", time.Since(began).Round(time.Millisecond))
	t.resting = replica.State{AwaitsGPU: true, Batches: target.Batch != nil}
	t.SetState(ctx, replica.Loaded(target, device))
	t.stay(ctx, turn)
	t.SetState(ctx, t.resting)
	t.drain(target, turn)
	return nil
}

// stay returns when the device is asked for and the turn is idle or over, or when ctx ends.
func (t *tenant) stay(ctx context.Context, turn *turn) {
	for {
		if !t.HasQueue() {
			turn.touch() // A staged revision is about to get work, unless its push has been abandoned.
		}
		phase := turn.phase(time.Now())
		asker, _ := t.reservation.Keep(phase) // The reservation holds even if the folder cannot be read now.
		if asker != "" && (phase == gpu.Idle || turn.over(time.Now())) {
			t.Log.Info("giving up the GPU", "to", asker, "idle", phase == gpu.Idle)
			return
		}
		if broker.Sleep(ctx, turnPoll) != nil {
			return
		}
	}
}

// drain waits for the work that has begun. Batches and tasks run to their end, or a long one
// would never finish. Streams and sequences have no end of their own, so another model waits for them only so long.
func (t *tenant) drain(target *worker.Target, turn *turn) {
	idle := make(chan struct{})
	go func() {
		target.AwaitIdle()
		close(idle)
	}()
	var asked time.Time
	for {
		asker, _ := t.reservation.Keep(gpu.Leaving)
		if asker != "" && asked.IsZero() {
			asked = time.Now()
		}
		if limit := t.Node.DrainTimeout; !asked.IsZero() && time.Since(asked) > limit {
			cause := infer.Errorf(infer.Unavailable, "%v had to give up its GPU to a model that had waited for %v", target.Version, limit)
			t.Worker.Interrupt(target, turn.openSequences(), cause)
		}
		select {
		case <-idle:
			return
		case <-time.After(turnPoll):
		}
	}
}
