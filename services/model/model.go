// Package model is the service that hosts ONNX and Python models. It alone uses GPUs.
package model

import (
	"context"
	"log/slog"

	"github.com/jetinfer/jetinfer/services/model/internal/sharing"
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
	gpus := gpu.Open()
	if problem := gpus.Problem(); problem != nil && gpus.Count() > 0 {
		config.Log.Warn("not all GPUs can be used", "reason", problem)
	}
	placer := &sharing.Placer{GPUs: gpus, Prepare: prepare, LoadOn: loadOn}
	return replica.RunWithPlacer(ctx, config, spec.ServiceModel, replica.Batching(load.Load), placer)
}

func prepare(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) error {
	if v.Runtime == spec.RuntimeONNX {
		return onnx.PrepareGPU(ctx, log)
	}
	_, err := pyenv.Interpreter(ctx, pyenv.Requirements{Dir: dir}, log)
	return err
}

func loadOn(device load.Device) replica.Loader {
	return replica.Batching(func(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) ([]infer.Runner, error) {
		return load.LoadOn(ctx, v, dir, device, log)
	})
}
