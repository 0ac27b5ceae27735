// Package python runs a model's Python class in a supervised child process.
package python

import (
	"context"
	"encoding/json"
	"log/slog"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/pyenv"
	gpu "github.com/jetinfer/jetinfer/shared/runtimes/child"
	"github.com/jetinfer/jetinfer/shared/spec"
)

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
	Sequences  bool             `json:"sequences"`
}

type outputConfig struct {
	Name     string `json:"name"`
	Datatype uint8  `json:"datatype"`
	Shape    []int  `json:"shape"`
	Optional bool   `json:"optional"`
}

// Load starts one supervised child for v.Entry in dir and returns once the model's load
// has finished; an error carries the user's traceback. ctx bounds only the load.
// Load adds the model and version to log.
func Load(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) (*Instance, error) {
	return LoadOn(ctx, v, dir, gpu.Device{}, log)
}

// LoadOn is Load for a child that sees one device, and is told how much of it is its own.
func LoadOn(ctx context.Context, v *spec.Version, dir string, device gpu.Device, log *slog.Logger) (*Instance, error) {
	config := loadConfig{Dir: dir, Entry: v.Entry, Parameters: v.Parameters}
	return load(ctx, v, config, pyenv.Requirements{Dir: dir}, device, log)
}

// LoadBuiltin is Load for a class of jetinfer's own. It may read the files in dir,
// but no Python file or requirements.txt there has any effect.
func LoadBuiltin(ctx context.Context, v *spec.Version, builtin Builtin, dir string, log *slog.Logger) (*Instance, error) {
	config := loadConfig{Dir: dir, Source: builtin.Source, Parameters: builtin.Parameters}
	return load(ctx, v, config, pyenv.Requirements{Packages: builtin.Packages}, gpu.Device{}, log)
}

func load(ctx context.Context, v *spec.Version, config loadConfig, requirements pyenv.Requirements, device gpu.Device, log *slog.Logger) (*Instance, error) {
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	config.Device, config.MaxReply, config.Outputs = "cpu", maxReply, []outputConfig{}
	if device.UUID != "" {
		config.Device, config.GPUMemory = "cuda", device.Memory
	}
	config.Streaming, config.Sequences = v.Streaming, v.Sequence != nil
	for _, info := range v.Outputs {
		output := outputConfig{Name: info.Name, Datatype: uint8(info.Datatype), Shape: []int{}, Optional: info.Optional}
		if !info.AnyRank {
			output.Shape = append(output.Shape, info.Shape...)
		}
		config.Outputs = append(config.Outputs, output)
	}
	l := &launcher{version: v, log: log.With("model", v.Model, "version", v.Number)}
	// A model of the model service that asks for no GPU may still find one by itself.
	if unmanaged := v.Service == spec.ServiceModel && v.GPU == nil && device.UUID == ""; !unmanaged {
		l.variables = []string{device.Variable()}
	}
	if l.config, err = json.Marshal(config); err != nil {
		return nil, err
	}
	if l.python, err = pyenv.Interpreter(ctx, requirements, l.log); err != nil {
		return nil, l.failed(ctx, err)
	}
	first, takesProgress, err := l.launch(ctx)
	if err != nil {
		return nil, err
	}
	instance := &Instance{version: v, log: l.log, takesProgress: takesProgress, supervisor: supervise(l, first)}
	if v.Sequence != nil {
		instance.states = watchStates(instance.supervisor)
	}
	return instance, nil
}

// launcher makes the children of one instance.
type launcher struct {
	version   *spec.Version
	python    string
	config    []byte
	variables []string
	log       *slog.Logger
}

// launch returns a child that has loaded the model.
func (l *launcher) launch(ctx context.Context) (c *child, takesProgress bool, err error) {
	script, err := unpackHost(ctx)
	if err != nil {
		return nil, false, l.failed(ctx, err)
	}
	if c, err = startChild(l.python, script, l.variables, l.log); err != nil {
		return nil, false, l.failed(ctx, err)
	}
	answer, err := c.call(ctx, request{kind: kindLoad, message: append(make([]byte, headerSize), l.config...)})
	var loaded struct {
		TakesProgress bool `json:"takes_progress"`
	}
	switch {
	case err != nil:
		err = l.failed(ctx, c.explain(err))
	case answer.kind != kindDone:
		err = l.failed(ctx, answer.failure().summarized())
	case json.Unmarshal(answer.body, &loaded) != nil || ctx.Err() != nil:
		err = l.failed(ctx, errProtocol)
	default:
		return c, loaded.TakesProgress, nil
	}
	c.release()
	return nil, false, err
}

// failed gives the reason why a load failed, unless the end of ctx is the real one. Callers name the version.
func (l *launcher) failed(ctx context.Context, reason any) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return infer.Errorf(infer.ModelFailed, "%v", reason)
}
