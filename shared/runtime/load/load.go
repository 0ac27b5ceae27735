// Package load loads the instances of a user's own model, for the two services that host such models.
package load

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// Load loads all instances of an ONNX or Python version whose files are in dir, for the CPU.
func Load(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) ([]infer.Runner, error) {
	return LoadOn(ctx, v, dir, Device{}, log)
}

// LoadOn is Load for any device. Instances on a GPU are child processes, which have ended when their Close returns.
func LoadOn(ctx context.Context, v *spec.Version, dir string, device Device, log *slog.Logger) ([]infer.Runner, error) {
	share := device.Share(instances(v))
	switch v.Runtime {
	case spec.RuntimeONNX:
		return reshaping(v, func(v *spec.Version) ([]infer.Runner, error) {
			if device.UUID == "" {
				return onnx.Load(ctx, v, dir, instances(v), log)
			}
			return Each(v, func() (infer.Runner, error) { return onnx.LoadOn(ctx, v, dir, share, log) })
		})
	case spec.RuntimePython:
		return Each(v, func() (infer.Runner, error) { return python.LoadOn(ctx, v, dir, share, log) })
	default:
		return nil, fmt.Errorf("%v has runtime %q, which this jetinfer cannot host", v, v.Runtime)
	}
}

// Each calls load once for each of v's instances. After an error, none is left loaded.
func Each(v *spec.Version, load func() (infer.Runner, error)) ([]infer.Runner, error) {
	var runners []infer.Runner
	for range instances(v) {
		runner, err := load()
		if err != nil {
			for _, loaded := range runners {
				err = errors.Join(err, loaded.Close())
			}
			return nil, err
		}
		runners = append(runners, runner)
	}
	return runners, nil
}

func instances(v *spec.Version) int {
	if v.Instances == 0 {
		return runtime.GOMAXPROCS(0)
	}
	return v.Instances
}
