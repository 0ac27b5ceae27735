package onnx

import (
	"context"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

// Runtime is the load.Runtime of ONNX files.
type Runtime struct{ modeldir.ONNX }

// Prepare installs the libraries for CUDA, without which the model can still run on the CPU.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	if err := InstallForGPU(ctx, r.Log); err != nil {
		return &load.GPUError{Err: err}
	}
	return nil
}

// Load keeps instances for the CPU in this process. Those on a GPU are child processes, whose end frees all of their memory.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	if r.Version.Sequence != nil {
		return loadSequences(ctx, r)
	}
	if r.Device.UUID != "" {
		return r.Each(func(share load.Device) (infer.Runner, error) { return LoadOn(ctx, r.Version, r.Dir, share, r.Log) })
	}
	if r.Version.Instances > 0 {
		return Load(ctx, r.Version, r.Dir, r.Instances(), r.Log)
	}
	// GOMAXPROCS follows the process's affinity and its cgroup's quota.
	one, err := loadConcurrent(ctx, r.Version, r.Dir, runtime.GOMAXPROCS(0), r.Log)
	if err != nil {
		return nil, err
	}
	return []infer.Runner{one}, nil
}
