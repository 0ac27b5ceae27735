// Package model is the service that hosts ONNX and Python models. It alone uses GPUs.
package model

import (
	"context"
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

// Config sets up one replica.
type Config = replica.Config

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	gpus := &replica.GPUs{Host: gpu.Open(), Prepare: prepare, LoadOn: loadOn}
	if problem := gpus.Host.Problem(); problem != nil && gpus.Host.Count() > 0 {
		config.Log.Warn("not all GPUs can be used", "reason", problem)
	}
	return replica.RunWithGPUs(ctx, config, spec.ServiceModel, replica.Batching(load.Load), gpus)
}

func prepare(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) error {
	if v.Runtime == spec.RuntimeONNX {
		return onnx.PrepareGPU(ctx, log)
	}
	_, err := pyenv.Interpreter(ctx, pyenv.Requirements{Dir: dir}, log)
	return err
}

func loadOn(uuid string) replica.Loader {
	return replica.Batching(func(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) ([]infer.Runner, error) {
		return load.LoadOn(ctx, v, dir, load.Device{UUID: uuid, Memory: v.GPU.Memory}, log)
	})
}
