// Package batch feeds jobs to one instance of a model.
package batch

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// Handler is the infer.Handler for one infer.Runner.
type Handler struct {
	version *spec.Version
	runner  infer.Runner
}

// New returns a Handler. merge is the effective batching, or nil when each request must arrive whole.
func New(v *spec.Version, _ *spec.Batch, runner infer.Runner) *Handler {
	return &Handler{version: v, runner: runner}
}

// Room is the most rows that the model takes at once.
func (h *Handler) Room() (rows int, freed <-chan struct{}) { return 1, nil }

// Handle runs jobs on the calling goroutine and has ended each when it returns.
func (h *Handler) Handle(jobs []*infer.Job) {
	for _, job := range jobs {
		parameters, err := h.version.Parameters.Overlay(job.Parameters)
		if err != nil {
			job.Fail(err)
			continue
		}
		outputs, err := h.runner.Run(job.Context, infer.Batch{Inputs: job.Inputs, Parameters: parameters, Timeout: job.RunTimeout, Progress: job.Progress})
		if err != nil {
			job.Fail(infer.Classify(err, infer.ModelFailed))
			continue
		}
		job.Succeed(outputs)
	}
}

// Probe says why the model's requests must not be merged, or returns nil.
func Probe(_ context.Context, v *spec.Version, _ infer.Runner) error {
	return infer.Errorf(infer.Unsupported, "%v cannot be probed", v)
}
