package child

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const unloadWait = 5 * time.Second

// Instance is a loaded model in a process of its own, which is replaced when it dies or hangs.
type Instance struct {
	version    *spec.Version
	name       string
	log        *slog.Logger
	report     *reporter
	traits     traits
	supervisor *supervisor
	// order and buffer are for a host without a mux, and quarantine for one with. A run takes the buffer while it needs it.
	order      order
	buffer     atomic.Pointer[[]byte]
	quarantine quarantine
	// states is nil unless the model has sequences.
	states *states
}

var (
	_ infer.Runner     = (*Instance)(nil)
	_ infer.Forgetter  = (*Instance)(nil)
	_ infer.Concurrent = (*Instance)(nil)
	_ infer.Overlapper = (*Instance)(nil)
	_ infer.Gatherer   = (*Instance)(nil)
)

// TakesProgress reports whether predict takes progress. Such models never merge requests.
func (i *Instance) TakesProgress() bool { return i.traits.TakesProgress }

// Concurrency is more than 1 for a predict that is async, or runs on threads.
func (i *Instance) Concurrency() int { return max(i.traits.Concurrency, 1) }

// Overlaps is true of a host that takes one call at a time, and keeps no states.
func (i *Instance) Overlaps() bool {
	return i.traits.Concurrency == 0 && i.states == nil && !i.traits.Listens
}

// Gathers is true, since the inputs are copied to the process.
func (*Instance) Gathers() bool { return true }

// Stalled reports whether the process is being replaced, or its event loop is blocked.
func (i *Instance) Stalled() bool {
	c := i.supervisor.loaded()
	return c == nil || c.mux != nil && c.mux.blocked()
}

// WatchesCallers reports whether the instance has a use for infer.Job.Wanted.
func (i *Instance) WatchesCallers() bool {
	return i.traits.Cancels || i.traits.Listens || i.supervisor.launcher.calls.Load()
}

// Run calls predict, after waiting for a replacement process if one is on its way.
// The outputs have the signature's order and datatypes; their shapes are not checked.
// When ctx ends, predict is interrupted, and killed if it does not stop.
// A model with sequences that is given no State, as in a warm-up, gets one for that run alone.
func (i *Instance) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if i.states != nil {
		i.states.talking.Lock()
		defer i.states.talking.Unlock()
		i.states.flush()
	}
	r := request{kind: kindPredict, timeout: batch.Timeout, progress: batch.Progress, awaitLoad: batch.AwaitLoad, jobs: batch.Jobs, patience: i.version.Timeout}
	r.listed = batch.Items != nil || i.traits.Listens
	r.message, r.rest = i.encode(batch)
	if message := r.message; i.traits.Concurrency == 0 && r.rest == nil {
		defer i.buffer.Store(&message)
	}
	if i.traits.Cancels {
		var release func()
		ctx, release = infer.WhileWanted(ctx, batch.Jobs)
		defer release()
	}
	if i.version.Streaming || batch.Yield != nil {
		return nil, i.stream(ctx, r, batch.Yield)
	}
	return i.predict(ctx, r)
}

// Forget frees a sequence's state as soon as no run is in progress.
func (i *Instance) Forget(handle uint64) {
	if i.states != nil {
		i.states.forget(handle)
	}
}

// stream runs a generator. An error from yield stops it as the end of ctx does.
func (i *Instance) stream(ctx context.Context, r request, yield func([]tensor.Tensor) error) error {
	if yield == nil {
		return infer.Errorf(infer.Internal, "%v streams, but nothing takes its responses", i.version)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r.kind = kindStream
	r.respond = func(body []byte) {
		outputs, err := i.decodeOutputs(body)
		if err == nil {
			err = yield(outputs)
		}
		if err != nil {
			cancel(err)
		}
	}
	_, err := i.predict(ctx, r)
	return err
}

func (i *Instance) predict(ctx context.Context, r request) ([]tensor.Tensor, error) {
	if i.traits.Concurrency > 0 {
		return i.predictAmongOthers(ctx, r)
	}
	own, before := i.order.join()
	defer i.order.leave(own)
	var c *child
	var call posted
	if before != nil {
		c, call = follow(ctx, before, r)
	}
	for resent := false; ; c, call, resent = nil, (posted{}), true {
		var err error
		if c == nil {
			c, err = i.supervisor.acquire(ctx, r.awaitLoad)
		}
		if err != nil {
			return nil, err
		}
		i.supervisor.failures.Store(0)
		answer, err := c.converse(ctx, r, call, own)
		// Even a call that nobody waits for must not leave a broken device to the next.
		fatal := i.endIfFatal(c, answer)
		switch {
		case ctx.Err() != nil:
			if err != nil {
				c.killFor(faultUnstoppable)
			}
			return nil, context.Cause(ctx)
		case fatal != nil:
			return nil, fatal
		case err == nil:
			return i.decode(answer)
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.killFor(faultHung)
			return nil, i.hungError(r.timeout)
		case errors.Is(err, errUnread) && !resent:
			// It died while idle. A second time, the size of this batch is the likelier cause.
			c.explain(err)
		default:
			return nil, i.crashError(c.explain(err))
		}
	}
}

func (i *Instance) hungError(timeout time.Duration) error {
	return infer.Errorf(infer.ModelHung, "%v did not answer within its timeout of %v, so its %s process was killed", i.version, timeout, i.name)
}

func (i *Instance) crashError(ending string) error {
	return infer.Errorf(infer.ModelCrashed, "%v crashed: %s; the replica's log has its output", i.version, ending)
}

// endIfFatal kills a child whose answer is a fatal CUDA error, and returns that error.
func (i *Instance) endIfFatal(c *child, answer frame) error {
	if answer.fatalCause() == "" {
		return nil
	}
	c.broken.Store(true)
	c.killFor(faultFatal)
	return i.fatalError(answer)
}

func (i *Instance) fatalError(answer frame) error {
	i.log.Error("predict failed: " + i.report.describe(answer.failure()))
	return infer.Errorf(infer.ModelCrashed, "%v had a fatal CUDA error, so its %s process is replaced%s", i.version, i.name, infer.Details(answer.fatalCause()))
}

func (i *Instance) encode(batch infer.Batch) (message []byte, rest [][]byte) {
	size := headerSize + 4 + len(batch.Parameters) + tensor.BinarySize(batch.Inputs) + stateSize
	for _, piece := range slices.Concat(batch.Pieces...) {
		size += len(piece)
	}
	if size >= shm.MinSize || batch.Pieces != nil {
		tensor.MakeRoom(size)
		pieces := tensor.GatherBinary(tensor.AppendElement(make([]byte, headerSize), string(batch.Parameters)), batch.Inputs, batch.Pieces)
		if i.states != nil {
			pieces = append(pieces, appendState(nil, batch.State))
		}
		return pieces[0], pieces[1:]
	}
	var buffer []byte
	if spare := i.buffer.Swap(nil); spare != nil {
		buffer = *spare
	}
	if size > cap(buffer) {
		buffer = make([]byte, size)
	}
	message = tensor.AppendBinary(tensor.AppendElement(buffer[:headerSize], string(batch.Parameters)), batch.Inputs)
	if i.states != nil {
		message = appendState(message, batch.State)
	}
	return message, nil
}

func (i *Instance) decodeOutputs(body []byte) ([]tensor.Tensor, error) {
	outputs, _, err := tensor.CutBinary(body)
	if err != nil {
		return nil, infer.Errorf(infer.ModelFailed, "%v %v: %v", i.version, errProtocol, err)
	}
	return outputs, nil
}

func (i *Instance) decode(answer frame) ([]tensor.Tensor, error) {
	if answer.kind == kindDone {
		return i.decodeOutputs(answer.body)
	}
	if answer.kind == kindLost {
		return nil, infer.Errorf(infer.SequenceLost,
			"%v no longer has the sequence's state, as happens when its %s process is replaced; start the sequence again", i.version, i.name)
	}
	raised := answer.failure()
	if answer.kind == kindRefused {
		i.report.refused(raised)
		return nil, infer.Errorf(infer.InvalidInput, "model %q: %s", i.version.Model, raised.Message)
	}
	if cause, ok := raised.cause(outOfMemory); ok {
		i.log.Warn("predict ran out of GPU memory: " + i.report.describe(raised))
		return nil, fmt.Errorf("%v %w%s", i.version, infer.ErrOutOfGPUMemory, infer.Details(cause))
	}
	if raised.Code != "" {
		if raised.Code == infer.ModelFailed && raised.Traceback != "" {
			i.log.Error("predict failed: " + i.report.describe(raised))
		}
		return nil, &infer.Error{Code: raised.Code, Message: raised.Message}
	}
	i.log.Error("predict failed: " + i.report.describe(raised))
	return nil, infer.Errorf(infer.ModelFailed, "%v failed%s", i.version, infer.Details(raised.Message))
}

// Close calls the model's unload, waits a bounded time for it, and ends every process of the instance.
func (i *Instance) Close() error {
	c := i.supervisor.stop()
	if i.states != nil {
		<-i.states.stopped
	}
	if c == nil {
		return nil
	}
	defer c.release()
	if !c.usable() {
		return nil
	}
	answer, err := c.call(context.Background(), request{kind: kindUnload, message: make([]byte, headerSize), timeout: unloadWait})
	switch {
	case errors.Is(err, errUnread):
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%v did not unload within %v, so its %s process was killed", i.version, unloadWait, i.name)
	case err != nil:
		return fmt.Errorf("%v failed to unload: %s", i.version, c.explain(err))
	}
	// Let its exit handlers run.
	c.awaitExit(exitWait)
	if answer.kind != kindDone {
		return fmt.Errorf("%v failed to unload: %v", i.version, answer.failure())
	}
	return nil
}
