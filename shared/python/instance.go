package python

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

const (
	unloadWait = 5 * time.Second
	// maxKeptBuffer is the largest request buffer that is kept for the next run.
	maxKeptBuffer = 32 << 20
)

// Instance is a loaded model in a process of its own, which is replaced when it dies or hangs.
type Instance struct {
	version       *spec.Version
	log           *slog.Logger
	takesProgress bool
	supervisor    *supervisor
	buffer        []byte
}

var _ infer.Runner = (*Instance)(nil)

// TakesProgress reports whether predict takes progress. Such models never merge requests.
func (i *Instance) TakesProgress() bool { return i.takesProgress }

// Run calls predict, after waiting for a replacement process if one is on its way.
// The outputs have the signature's order and datatypes; their shapes are not checked.
// When ctx ends, predict is interrupted, and killed if it does not stop.
func (i *Instance) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	r := request{kind: kindPredict, message: i.encode(batch), timeout: batch.Timeout, progress: batch.Progress}
	for resent := false; ; resent = true {
		c, err := i.supervisor.acquire(ctx)
		if err != nil {
			return nil, err
		}
		answer, err := c.call(ctx, r)
		switch {
		case ctx.Err() != nil:
			if err != nil {
				c.killFor("did not stop when its call was cancelled")
			}
			return nil, context.Cause(ctx)
		case err == nil:
			return i.decode(answer)
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.killFor("hung")
			return nil, infer.Errorf(infer.ModelHung, "%v did not answer within its timeout of %v, so its Python process was killed",
				i.version, batch.Timeout)
		case errors.Is(err, errUnread) && !resent:
			// It died while idle. A second time, the size of this batch is the likelier cause.
			c.explain(err)
		default:
			return nil, infer.Errorf(infer.ModelCrashed, "%v crashed: %s", i.version, c.explain(err))
		}
	}
}

func (i *Instance) encode(batch infer.Batch) []byte {
	message := i.buffer
	if size := headerSize + 4 + len(batch.Parameters) + tensor.BinarySize(batch.Inputs); size > cap(message) {
		if message = make([]byte, size); size <= maxKeptBuffer {
			i.buffer = message
		}
	}
	return tensor.AppendBinary(tensor.AppendElement(message[:headerSize], string(batch.Parameters)), batch.Inputs)
}

func (i *Instance) decode(answer frame) ([]tensor.Tensor, error) {
	if answer.kind == kindDone {
		outputs, _, err := tensor.CutBinary(answer.body)
		if err != nil {
			return nil, infer.Errorf(infer.ModelFailed, "%v %v: %v", i.version, errProtocol, err)
		}
		i.supervisor.failures.Store(0)
		return outputs, nil
	}
	raised := answer.failure()
	if answer.kind == kindRefused {
		i.log.Debug("predict refused its input: " + raised.String())
		return nil, infer.Errorf(infer.InvalidInput, "model %q: %s", i.version.Model, raised.Message)
	}
	i.log.Error("predict failed: " + raised.String())
	return nil, infer.Errorf(infer.ModelFailed, "%v failed: %s", i.version, raised.Message)
}

// Close calls the model's unload, waits a bounded time for it, and ends every process of the instance.
func (i *Instance) Close() error {
	c := i.supervisor.stop()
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
		return fmt.Errorf("%v did not unload within %v, so its Python process was killed", i.version, unloadWait)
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
