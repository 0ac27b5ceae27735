package python

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jetinfer/jetinfer/shared/core/infer"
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
	dir, err := unpack(ctx, s.Files)
	if err != nil {
		return nil, err
	}
	source := fmt.Sprintf("import sys\nsys.path.append(%q)\nfrom %s import %s as Model\n", dir, s.Module, s.Class)
	return r.Each(func(share load.Device) (infer.Runner, error) {
		config := loadConfig{Dir: r.Dir, Source: source, Parameters: s.Parameters}
		instance, err := start(ctx, r.Version, config, s.Requirements, share, r.Log)
		if err != nil {
			return nil, err
		}
		return instance, nil
	})
}
