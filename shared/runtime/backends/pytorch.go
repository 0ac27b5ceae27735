package backends

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// PyTorch is the load.Runtime of TorchScript files in a Triton repository.
type PyTorch struct{}

type torchSettings struct {
	Optimize      bool `json:"optimize"`
	InferenceMode bool `json:"inference_mode"`
	CuDNN         bool `json:"cudnn"`
	Threads       int  `json:"threads"`
}

// Traits implements load.Runtime.
func (PyTorch) Traits() modeldir.Traits {
	return traits(batch.TorchScript, modeldir.TritonBackend{Name: "pytorch", Files: []string{"model.pt"}})
}

// Recognize finds nothing, since only a config.pbtxt chooses this runtime.
func (PyTorch) Recognize(*modeldir.Builder) modeldir.Clue { return modeldir.Clue{} }

// Describe implements load.Runtime. Only a replica can compare the config with the file's forward.
func (PyTorch) Describe(_ context.Context, b *modeldir.Builder) error {
	return describe(b, func(p *parameters) any {
		return torchSettings{
			Optimize: !p.flag("DISABLE_OPTIMIZED_EXECUTION", false), InferenceMode: p.flag("INFERENCE_MODE", true),
			CuDNN: !p.flag("DISABLE_CUDNN", false), Threads: p.threads("INTRA_OP_THREAD_COUNT"),
		}
	})
}

// torchPackages has torchvision for its operators, as Triton does. A folder's own requirements.txt may name other versions.
func torchPackages(gpu bool) pyenv.Requirements {
	return pyenv.Requirements{Defaults: []string{"torch==2.16.0", "torchvision==0.29.2"}, CPUTorch: !gpu}
}

// Prepare builds the environment for a GPU. That for the CPU has other packages, and may succeed where this fails.
func (PyTorch) Prepare(ctx context.Context, r load.Request) error {
	class, err := shipped(r, "torchscript", torchPackages(true))
	if err != nil {
		return err
	}
	if _, err := pyenv.Interpreter(ctx, class.Requirements, r.Log); err != nil {
		return &load.GPUError{Err: err}
	}
	return nil
}

// Load starts a Python process for each instance.
func (PyTorch) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	class, err := shipped(r, "torchscript", torchPackages(r.Device.UUID != ""))
	if err != nil {
		return nil, err
	}
	return class.Load(ctx, r)
}
