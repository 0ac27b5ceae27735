// Package load says what a runtime is, and loads a version with the right one. Package runtimes lists them.
package load

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

// Runtime is one way to compute a model. To add one, implement this in a package of its own, and add a line to
// runtimes.All. Its models are then queued, batched, versioned, measured, scaled and chained like any other.
//
// At a push, on the machine that has the folder:
//
//  1. Traits says which files make a folder a model's, and which keys of model.yaml are the runtime's own.
//  2. Unless model.yaml names a runtime, every runtime is asked to Recognize each version.
//  3. The chosen one is asked to Describe it. The result is stored in the mesh with the folder's files.
//
// Later, in each replica, which has only that spec.Version and those files:
//
//  4. If the version has `gpu`, Prepare is called before a device is reserved.
//  5. Load returns the instances, and each answers the warm-up request if there is one. After an error in either,
//     the replica reports it and tries again later.
//  6. Each instance is given one batch at a time, or more if it is an infer.Concurrent or infer.Overlapper, while other instances run theirs.
//  7. Each instance is closed after its last run: when the revision is dropped, the replica stops, or the model's
//     turn on a GPU ends. Its next turn begins at step 5.
//
// A Runtime is used for many versions at once, and keeps nothing between calls.
type Runtime interface {
	modeldir.Reader
	// Prepare does the slow work of a load that needs no device, such as installing packages, so that no GPU
	// stands idle meanwhile. Load cannot count on it. An error that the CPU would not have is a *GPUError.
	Prepare(ctx context.Context, r Request) error
	// Load returns r.Instances() instances that are ready to run, or an error with nothing left loaded. They may
	// share weights, or a process. Once the last is closed, the device's memory must be free. ctx bounds only the load.
	// Where the version leaves their number to the CPUs, one infer.Concurrent may stand for all.
	Load(ctx context.Context, r Request) ([]infer.Runner, error)
}

// Selective is a Runtime that cannot compute on every GPU. Its models are placed only on those that suit it.
type Selective interface {
	// Suits returns nil, or a reason that continues "the device is left out, since".
	Suits(device gpu.Capability) error
}

// GPUError is a failure of Prepare after which a model whose GPU is optional uses the CPU.
type GPUError struct{ Err error }

func (e *GPUError) Error() string { return e.Err.Error() }
func (e *GPUError) Unwrap() error { return e.Err }

// Device is where instances compute. The zero value is the CPU.
type Device = child.Device

type (
	// Mesh lets a loaded model call others.
	Mesh = child.Mesh
	// Caller makes the calls of one run.
	Caller = child.Caller
	// Call is one call of another model.
	Call = child.Call
)

// Request says what to load, and where.
type Request struct {
	Version *spec.Version
	// Dir has the version's files, which must not be changed, until the last instance is closed.
	Dir string
	// Device has the Memory of all instances together.
	Device    Device
	Workspace Workspace
	// Mesh lets the model's own code call other models. It is nil outside a replica.
	Mesh Mesh
	Log  *slog.Logger
}

// Instances is how many the version is to have.
func (r Request) Instances() int {
	if r.Version.Instances == 0 {
		return runtime.GOMAXPROCS(0)
	}
	return r.Version.Instances
}

// Each calls load once for each instance, with its share of the device. After an error, none is left loaded.
func (r Request) Each(load func(share Device) (infer.Runner, error)) ([]infer.Runner, error) {
	var runners []infer.Runner
	for range r.Instances() {
		runner, err := load(r.Device.Share(r.Instances()))
		if err != nil {
			for _, loaded := range runners {
				err = errors.Join(err, loaded.Close())
			}
			return nil, err
		}
		runners = append(runners, runner)
	}
	return runners, nil
}

// ByService is a runtime whose code is part of the one service that hosts it. Any process can read its folders.
type ByService struct{ modeldir.Reader }

// Prepare has nothing to do.
func (ByService) Prepare(context.Context, Request) error { return nil }

// Load refuses, since the service has not put its own in its place.
func (ByService) Load(_ context.Context, r Request) ([]infer.Runner, error) {
	return nil, cannotHost(r.Version)
}

func cannotHost(v *spec.Version) error {
	return fmt.Errorf("%v has runtime %q, which this jetinfer cannot host", v, v.Runtime)
}

// List is a set of runtimes. Of two with the same name, the first loads.
type List []Runtime

// Readers is the list as package modeldir takes it, which may not import this layer.
func (l List) Readers() modeldir.Readers {
	readers := make(modeldir.Readers, len(l))
	for i, each := range l {
		readers[i] = each
	}
	return readers
}

// Prepare is that of the version's runtime.
func (l List) Prepare(ctx context.Context, r Request) error {
	chosen, err := l.find(r.Version)
	if err != nil {
		return err
	}
	return chosen.Prepare(ctx, r)
}

// Suits is that of the version's runtime, if that is Selective.
func (l List) Suits(v *spec.Version, device gpu.Capability) error {
	chosen, _ := l.find(v) // Prepare and Load report that.
	if selective, ok := chosen.(Selective); ok {
		return selective.Suits(device)
	}
	return nil
}

// Load is that of the version's runtime. It takes care of `reshape`, which the runtime never sees.
func (l List) Load(ctx context.Context, r Request) ([]infer.Runner, error) {
	chosen, err := l.find(r.Version)
	if err != nil {
		return nil, err
	}
	return reshaping(r.Version, func(inner *spec.Version) ([]infer.Runner, error) {
		r.Version = inner
		return chosen.Load(ctx, r)
	})
}

func (l List) find(v *spec.Version) (Runtime, error) {
	for _, each := range l {
		if each.Traits().Name == v.Runtime {
			return each, nil
		}
	}
	return nil, cannotHost(v)
}
