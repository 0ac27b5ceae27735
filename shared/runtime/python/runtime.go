package python

import (
	"context"
	"errors"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

const entry = "model.py"

// Runtime is the load.Runtime of a class Model in model.py.
type Runtime struct{}

// Traits implements load.Runtime.
func (Runtime) Traits() modeldir.Traits {
	return modeldir.Traits{
		Name: spec.RuntimePython, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess},
		Entry: entry, Keys: []string{typedKey, VersionKey}, Sessions: true, Reshapes: true, Concurrent: true,
	}
}

// Recognize implements load.Runtime.
func (Runtime) Recognize(b *modeldir.Builder) modeldir.Clue {
	if !b.Dir.Has(entry) {
		return modeldir.Clue{}
	}
	return modeldir.Clue{Evidence: entry, Strength: modeldir.Strong}
}

// Describe takes the signature from model.yaml, without running any code, or else from the hints of a typed class.
func (Runtime) Describe(ctx context.Context, b *modeldir.Builder) error {
	if !b.Dir.Has(entry) {
		return &spec.FieldError{Path: []string{"runtime"}, Message: "runtime is python, but the folder has no " + entry}
	}
	if err := ChooseVersion(b); err != nil {
		return err
	}
	b.Entry = entry
	if typed, err := isTyped(b); err != nil {
		return err
	} else if typed && len(b.Reshapes.Inputs)+len(b.Reshapes.Outputs) > 0 {
		return errors.New("reshape does not apply to a typed model, whose hints give the shapes")
	} else if typed {
		return describeTyped(ctx, b)
	}
	if len(b.Inputs) == 0 || len(b.Outputs) == 0 {
		return errors.New("a Python model must declare inputs and outputs in model.yaml, each a list such as [{name: x, datatype: FP32, shape: [-1, 4]}]; " +
			"or declare neither, or add `typed: true`, to serve the class by its type hints")
	}
	return b.RequireCompleteSignature()
}

// Prepare builds the model's environment.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	_, err := pyenv.Interpreter(ctx, pyenv.Requirements{Dir: r.Dir, Python: r.Version.Python}, r.Log)
	return err
}

// Load starts a child process for each instance, which sees only its device, and is told how much of that is its own.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	return r.Each(func(share load.Device) (infer.Runner, error) {
		return loadInstance(ctx, r, share, nil, pyenv.Requirements{Dir: r.Dir, Python: r.Version.Python})
	})
}
