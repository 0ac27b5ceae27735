package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// Runner is an Instance, or one whose runs may wait at a breakpoint.
type Runner interface {
	infer.Runner
	infer.Concurrent
	infer.Forgetter
	infer.CallerWatcher
}

// Triton is what the host needs to load a TritonPythonModel in place of a Model. Package tritonpython is its runtime.
type Triton struct {
	// Config is the model's, as Triton writes it.
	Config  json.RawMessage `json:"config"`
	Version int             `json:"version"`
	// Instance counts from 0 in each replica.
	Instance int `json:"instance"`
	// Gathers has the host make lists of the calls that wait. Otherwise each call is a list.
	Gathers bool `json:"gathers"`
	// Concurrency is how many calls may be open at once.
	Concurrency  int                `json:"-"`
	Requirements pyenv.Requirements `json:"-"`
}

// Load starts one instance.
func (t Triton) Load(ctx context.Context, r load.Request, device load.Device) (Runner, error) {
	return loadInstance(ctx, r, device, &t, t.Requirements)
}

// Complete imports a version's entry at a push, and returns what its auto_complete_config makes of Config.
func (t Triton) Complete(ctx context.Context, b *modeldir.Builder) (json.RawMessage, error) {
	in, err := newInspection(ctx, b, t.Requirements)
	if err != nil {
		return nil, err
	}
	defer in.remove()
	d, err := in.run(ctx, map[string]any{"triton": t.Config}, nil)
	switch {
	case err != nil:
		return nil, err
	case d.Raised:
		return nil, fmt.Errorf("%s failed when it was imported for its auto_complete_config:\n%s", b.Entry, d.Error)
	case d.Error != "":
		return nil, errors.New(d.Error)
	}
	return d.Answer, nil
}
