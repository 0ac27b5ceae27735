package python

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

var breakpointPattern = regexp.MustCompile(`(?m)^([^#\n]*[\s;:])?breakpoint\(\)`)

// workspaceConfig is the part of a load frame that comes from a load.Workspace.
type workspaceConfig struct {
	Origins map[string]string `json:"origins"`
	Console string            `json:"console"`
}

// loadInstance is Load with the request's mesh and workspace, if it has them.
func loadInstance(ctx context.Context, r load.Request, device load.Device, triton *Triton, requirements pyenv.Requirements) (Runner, error) {
	v := r.Version
	config := loadConfig{Dir: r.Dir, Entry: v.Entry, Parameters: v.Parameters, Triton: triton, mesh: r.Mesh}
	if r.Workspace.Dir != "" {
		config.Workspace = &workspaceConfig{Origins: r.Workspace.Origins, Console: r.Workspace.Console}
	}
	instance, err := start(ctx, v, config, requirements, device, r.Log)
	if err != nil || config.Workspace == nil || !hasBreakpoint(v, r.Dir) {
		return instance, err
	}
	r.Log.Warn("the model calls breakpoint(), so its timeout is off", "model", v.Model, "version", v.Number)
	return pausable{instance}, nil
}

func hasBreakpoint(v *spec.Version, dir string) bool {
	return slices.ContainsFunc(v.Files, func(file spec.File) bool {
		if filepath.Ext(file.Path) != ".py" {
			return false
		}
		source, err := os.ReadFile(filepath.Join(dir, file.Path))
		return err == nil && breakpointPattern.Match(source)
	})
}

// pausable is an instance whose runs may wait for a person, and so never count as hung.
type pausable struct{ *Instance }

// Run stops both clocks: the timeout, and the one by which a merged run overruns.
func (p pausable) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if batch.AwaitLoad != nil {
		resume := batch.AwaitLoad()
		defer resume()
	}
	batch.Timeout, batch.AwaitLoad = 0, nil
	return p.Instance.Run(ctx, batch)
}
