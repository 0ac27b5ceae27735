// Package tabular serves the files that scikit-learn, XGBoost, LightGBM, CatBoost and MLflow save, with typed
// Python classes of our own.
//
// A push takes four steps. It finds the file (find.go, wrappers.go). It surveys the file for the libraries and versions
// that saved it, with a reader that imports none of them and so needs only a bare environment (survey.py). It builds the
// environment that those call for (packages.go). And it loads the model there, to learn its columns and outputs (plan.py).
// A replica is given the same settings, loads the model in the same way, and checks that it finds the same columns.
package tabular

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// Name is the value of `runtime` in model.yaml.
const Name spec.Runtime = "table"

const fileKey, categoriesKey = "file", "categories"

//go:embed classes/jetinfer_tables/*.py
var classes embed.FS

// Runtime is the load.Runtime of saved table models.
type Runtime struct{}

// options is the With of a version.
type options struct {
	// DeclaredOutputs is read by package python. It is always set.
	DeclaredOutputs bool        `json:"declared_outputs"`
	Class           string      `json:"class"`
	Settings        settings    `json:"settings"`
	Environment     environment `json:"environment"`
}

// Traits implements load.Runtime.
func (Runtime) Traits() modeldir.Traits {
	return modeldir.Traits{
		Name: Name, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess},
		Saved: rate, Keys: []string{fileKey, categoriesKey, python.VersionKey},
	}
}

// Recognize yields to every other runtime, for which a saved file is data, unless model.yaml names the file.
func (Runtime) Recognize(b *modeldir.Builder) modeldir.Clue {
	if b.Declares(fileKey) {
		return modeldir.Clue{Evidence: fileKey, Strength: modeldir.Strong}
	}
	if found := candidates(b.Dir, "."); len(found) > 0 {
		return modeldir.Clue{Evidence: found[0], Strength: modeldir.Fallback}
	}
	return modeldir.Clue{}
}

// Prepare builds the model's environment.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	class, err := servingClass(r)
	if err == nil {
		_, err = pyenv.Interpreter(ctx, class.Requirements, r.Log)
	}
	return err
}

// Load starts a child process for each instance.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	class, err := servingClass(r)
	if err != nil {
		return nil, err
	}
	return class.Load(ctx, r)
}

func servingClass(r load.Request) (python.Shipped, error) {
	var o options
	if err := json.Unmarshal(r.Version.With, &o); err != nil {
		return python.Shipped{}, fmt.Errorf("reading the settings of %v: %w", r.Version, err)
	}
	requirements := o.Environment.requirements(r.Version)
	requirements.Dir = r.Dir
	class := shipped("serving", o.Class, requirements)
	// These are not a request's parameters, so the limit on those does not apply.
	parameters, err := json.Marshal(struct {
		Settings settings      `json:"settings"`
		Inputs   []tensor.Info `json:"inputs"`
		Outputs  []tensor.Info `json:"outputs"`
	}{o.Settings, r.Version.Inputs, r.Version.Outputs})
	class.Parameters = infer.Parameters(parameters)
	return class, err
}

func shipped(module, class string, requirements pyenv.Requirements) python.Shipped {
	files, _ := fs.Sub(classes, "classes") // The name is valid.
	return python.Shipped{Files: files, Module: "jetinfer_tables." + module, Class: class, Requirements: requirements}
}
