package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// Shipped is a class of jetinfer's own that serves the files of a saved model. It is typed if the version is.
// The model's folder is its context.dir, but is not on its import path.
type Shipped struct {
	// Files has Python packages at its top. Class is the name of a class in their module Module.
	Files         fs.FS
	Module, Class string
	Requirements  pyenv.Requirements
	// Parameters are what its load gets as context.parameters.
	Parameters infer.Parameters
}

// Load starts the instances of a version, as load.Runtime's method does.
func (s Shipped) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	source, err := s.source(ctx)
	if err != nil {
		return nil, err
	}
	return r.Each(func(share load.Device) (infer.Runner, error) {
		config := loadConfig{Dir: r.Dir, Source: source, Parameters: s.Parameters}
		instance, err := start(ctx, r.Version, config, s.Requirements, share, r.Log)
		if err != nil {
			return nil, err
		}
		return instance, nil
	})
}

// source returns a Python file that defines Model as the class.
func (s Shipped) source(ctx context.Context) (string, error) {
	dir, err := unpack(ctx, s.Files)
	return fmt.Sprintf("import sys\nsys.path.append(%q)\nfrom %s import %s as Model\n", dir, s.Module, s.Class), err
}

// Describe calls the class's static method describe at a push, in its environment and in a copy of the version's folder.
// question and answer travel as JSON. b.Entry names the saved file in messages. A ContractError comes back as its text alone.
func (s Shipped) Describe(ctx context.Context, b *modeldir.Builder, question, answer any) error {
	source, err := s.source(ctx)
	if err != nil {
		return err
	}
	in, err := newInspection(ctx, b, s.Requirements)
	if err != nil {
		return err
	}
	defer in.remove()
	d, err := in.run(ctx, map[string]any{"source": source, "question": question}, nil)
	switch {
	case err != nil:
		return err
	case d.Raised:
		return fmt.Errorf("%s failed when it was loaded to read its signature:\n%s", b.Entry, d.Error)
	case d.Error != "":
		return errors.New(d.Error)
	}
	return json.Unmarshal(d.Answer, answer)
}
