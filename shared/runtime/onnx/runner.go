package onnx

import (
	"context"
	"math"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

var errUnloaded = infer.Errorf(infer.Unavailable, "the model has been unloaded")

// runner is one instance. A run happens on the caller's goroutine; another one
// starts only to interrupt it, which takes effect before the next operator.
type runner struct {
	session *session // nil once closed
	caller  *caller
	// interrupt stops the run in progress and then sends on interrupted.
	interrupt   func()
	interrupted chan struct{}
	watchdog    *time.Timer
}

func newRunner(s *session) (*runner, error) {
	caller, err := newCaller(s)
	if err != nil {
		return nil, err
	}
	s.users.Add(1)
	// There is room for both the context and the watchdog.
	r := &runner{session: s, caller: caller, interrupted: make(chan struct{}, 2)}
	r.interrupt = func() {
		caller.terminate()
		r.interrupted <- struct{}{}
	}
	r.watchdog = time.AfterFunc(math.MaxInt64, r.interrupt)
	r.watchdog.Stop()
	return r, nil
}

func (r *runner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if r.session == nil {
		return nil, errUnloaded
	}
	if ctx.Err() != nil {
		return nil, infer.Classify(context.Cause(ctx), infer.Cancelled)
	}
	stopWatching := context.AfterFunc(ctx, r.interrupt)
	if batch.Timeout > 0 {
		r.watchdog.Reset(batch.Timeout)
	}
	outputs, err := r.caller.run(batch.Inputs)
	hung, cancelled := batch.Timeout > 0 && !r.watchdog.Stop(), !stopWatching()
	if hung {
		r.clearInterrupt()
	}
	if cancelled {
		r.clearInterrupt()
	}
	if err == nil && tensor.DataSize(batch.Inputs)+tensor.DataSize(outputs) >= largeRun {
		_ = r.session.shrinkArena(cpuArena, batch.Inputs) // If that fails, the memory only stays.
	}
	switch {
	case err == nil:
		return outputs, nil
	case cancelled:
		return nil, infer.Classify(context.Cause(ctx), infer.Cancelled)
	case hung:
		return nil, infer.Errorf(infer.ModelHung, "model %q was stopped after computing for its timeout of %v", r.session.model, batch.Timeout)
	default:
		return nil, explain(r.session.model, err)
	}
}

// clearInterrupt waits for an interrupt that has been started, so that it cannot hit the next run.
func (r *runner) clearInterrupt() {
	<-r.interrupted
	r.caller.resume()
}

func (r *runner) Close() error {
	if r.session == nil {
		return nil
	}
	r.caller.close()
	r.session.release()
	r.session = nil
	return nil
}
