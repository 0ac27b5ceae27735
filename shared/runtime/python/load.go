// Package python runs a model's Python class in a supervised child process.
package python

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"syscall"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// defaultConcurrency is how many calls an async predict has at once, unless model.yaml says otherwise.
const defaultConcurrency = 64

// Instance is a loaded model in a process of its own.
type Instance = child.Instance

// Builtin is a model class that ships inside jetinfer.
type Builtin struct {
	// Source is a Python file that defines Model.
	Source string
	// Packages are its requirements.
	Packages []string
	// Parameters are what its load gets as context.parameters.
	Parameters infer.Parameters
}

// loadConfig is the body of a load frame.
type loadConfig struct {
	Dir        string           `json:"dir"`
	Entry      string           `json:"entry"`
	Source     string           `json:"source"`
	Device     string           `json:"device"`
	GPUMemory  int64            `json:"gpu_memory"`
	Parameters infer.Parameters `json:"parameters"`
	Outputs    []outputConfig   `json:"outputs"`
	MaxReply   int              `json:"max_reply"`
	Streaming  bool             `json:"streaming"`
	// Typed is nil for a class whose predict takes tensors.
	Typed     *typedConfig `json:"typed"`
	Sequences bool         `json:"sequences"`
	// Triton is nil unless the class is a TritonPythonModel.
	Triton *Triton `json:"triton"`
	// Responses is the signature of one streamed response.
	Responses []outputConfig `json:"responses"`
	// Concurrency is how many calls an async predict has at once. With Threads, so has a plain one.
	Concurrency int    `json:"concurrency"`
	Threads     bool   `json:"threads"`
	Model       string `json:"model"`
	// Calls says that mesh is set.
	Calls bool `json:"calls"`
	mesh  child.Mesh
	// Workspace is nil except under `up` without keys.
	Workspace *workspaceConfig `json:"workspace"`
}

type outputConfig struct {
	Name     string `json:"name"`
	Datatype uint8  `json:"datatype"`
	Shape    []int  `json:"shape"`
	Optional bool   `json:"optional"`
}

func describeOutputs(infos []tensor.Info) []outputConfig {
	outputs := []outputConfig{}
	for _, info := range infos {
		output := outputConfig{Name: info.Name, Datatype: uint8(info.Datatype), Shape: []int{}, Optional: info.Optional}
		if !info.AnyRank {
			output.Shape = append(output.Shape, info.Shape...)
		}
		outputs = append(outputs, output)
	}
	return outputs
}

// Load starts one supervised child for v.Entry in dir and returns once the model's load
// has finished; an error carries the user's traceback. ctx bounds only the load.
// Load adds the model and version to log.
func Load(ctx context.Context, v *spec.Version, dir string, device child.Device, log *slog.Logger) (*Instance, error) {
	config := loadConfig{Dir: dir, Entry: v.Entry, Parameters: v.Parameters}
	return start(ctx, v, config, pyenv.Requirements{Dir: dir, Python: v.Python}, device, log)
}

// LoadBuiltin is Load for a class of jetinfer's own. It may read the files in dir,
// but no Python file or requirements.txt there has any effect.
func LoadBuiltin(ctx context.Context, v *spec.Version, builtin Builtin, dir string, log *slog.Logger) (*Instance, error) {
	config := loadConfig{Dir: dir, Source: builtin.Source, Parameters: builtin.Parameters}
	return start(ctx, v, config, pyenv.Requirements{Packages: builtin.Packages, For: dir}, child.Device{}, log)
}

func start(ctx context.Context, v *spec.Version, config loadConfig, requirements pyenv.Requirements, device child.Device, log *slog.Logger) (*Instance, error) {
	var err error
	config.Dir, err = filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	config.Device, config.MaxReply = "cpu", child.MaxReply
	if device.UUID != "" {
		config.Device, config.GPUMemory = "cuda", device.Memory
	}
	config.Model, config.Calls = v.Model, config.mesh != nil
	config.Streaming, config.Sequences = v.Streaming, v.Sequence != nil
	config.Outputs, config.Responses = describeOutputs(v.Outputs), describeOutputs(v.Responses())
	config.Concurrency, config.Threads = cmp.Or(v.Concurrency, defaultConcurrency), v.Concurrency > 1
	if config.Triton != nil {
		config.Concurrency = config.Triton.Concurrency
	}
	if config.Sequences {
		config.Concurrency = 1
	}
	config.Typed = configureTyped(v)
	log = log.With("model", v.Model, "version", v.Number)
	python, err := pyenv.Interpreter(ctx, requirements, log)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, infer.Errorf(infer.ModelFailed, "%v", err)
	}
	var variables []string
	// A model of the model service that asks for no GPU may still find one by itself.
	if unmanaged := v.Service == spec.ServiceModel && v.GPU == nil && device.UUID == ""; !unmanaged {
		variables = []string{device.Variable()}
	}
	program := child.Program{Name: "Python", Commands: commands(python, variables), Interrupt: syscall.SIGUSR1, Config: config, Mesh: config.mesh}
	program.LogMessages = config.Workspace != nil
	return child.Start(ctx, v, program, log)
}
