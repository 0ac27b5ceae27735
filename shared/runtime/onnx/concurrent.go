package onnx

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxRuns bounds the memory that runs compute in. Further CPUs help those runs.
const maxRuns = 8

// concurrent is the one instance of a model that leaves `instances` to the CPUs. A lone run is spread over all of them,
// and under load each has a run of its own, which wastes no time on handing over parts of operators.
//
// It is one instance, and not one for each CPU, so that the waiting requests are sorted by length in one place.
type concurrent struct {
	runners []infer.Runner
	// crowd is the number of runs that leaves helpers too little of the CPUs to be of use.
	crowd int

	mu      sync.Mutex // guards the rest
	free    []infer.Runner
	helpers helpers
	closed  bool
}

var _ infer.Concurrent = (*concurrent)(nil)

// loadConcurrent opens v.Entry in dir for a process that may use so many CPUs.
func loadConcurrent(ctx context.Context, v *spec.Version, dir string, cpus int, log *slog.Logger) (infer.Runner, error) {
	runners, err := loadRunners(ctx, v, dir, min(cpus, maxRuns), cpus, log)
	if err != nil {
		return nil, err
	}
	if len(runners) == 1 {
		return runners[0], nil
	}
	c := &concurrent{runners: runners, free: append([]infer.Runner(nil), runners...), crowd: cpus - cpus/4}
	c.helpers, err = newHelpers(runners[0].(*runner).session, cpus-1)
	if err != nil {
		return nil, errors.Join(err, closeAll(runners))
	}
	return c, nil
}

func (c *concurrent) Concurrency() int { return len(c.runners) }

func (*concurrent) Stalled() bool { return false }

func (c *concurrent) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	r, err := c.begin()
	if err != nil {
		return nil, err
	}
	defer c.end(r)
	return r.Run(ctx, batch)
}

func (c *concurrent) begin() (infer.Runner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return nil, errUnloaded
	case len(c.free) == 0:
		return nil, infer.Errorf(infer.Internal, "the model was given more than %d runs at once", len(c.runners))
	}
	r := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	if c.running() == c.crowd {
		c.helpers.park()
	}
	return r, nil
}

func (c *concurrent) end(r infer.Runner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running() == c.crowd {
		c.helpers.release()
	}
	c.free = append(c.free, r)
}

func (c *concurrent) running() int { return len(c.runners) - len(c.free) }

func (c *concurrent) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	c.helpers.close()
	return closeAll(c.runners)
}
