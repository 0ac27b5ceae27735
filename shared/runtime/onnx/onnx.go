// Package onnx runs models with ONNX Runtime, which it installs on first need.
package onnx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// session is one loaded copy of a model's weights, which its instances share.
type session struct {
	api     *capi
	handle  unsafe.Pointer
	model   string
	file    onnxfile.Model
	outputs []tensor.Info
	users   atomic.Int32
}

// Load opens v.Entry in dir and returns n instances, which may run at the same
// time and share one copy of the weights. That is freed when the last is closed.
// The files in dir may be hard or symbolic links.
func Load(ctx context.Context, v *spec.Version, dir string, n int, log *slog.Logger) ([]infer.Runner, error) {
	if n < 1 {
		return nil, fmt.Errorf("%v needs at least 1 instance, not %d", v, n)
	}
	// Each instance computes on its own thread, and there is a helper for each CPU that is left.
	return loadRunners(ctx, v, dir, n, 1+max(0, runtime.GOMAXPROCS(0)-n), log)
}

func loadRunners(ctx context.Context, v *spec.Version, dir string, n, threads int, log *slog.Logger) ([]infer.Runner, error) {
	options, err := modeldir.ReadONNXOptions(v)
	if err != nil {
		return nil, err
	}
	s, err := openSession(ctx, v, dir, setup{ONNXOptions: options, threads: threads}, log)
	if err != nil {
		return nil, err
	}
	defer s.release()
	runners := make([]infer.Runner, 0, n)
	for range n {
		r, err := newRunner(s)
		if err != nil {
			return nil, errors.Join(err, closeAll(runners))
		}
		runners = append(runners, r)
	}
	return runners, nil
}

func closeAll(runners []infer.Runner) (err error) {
	for _, r := range runners {
		err = errors.Join(err, r.Close())
	}
	return err
}

// openSession returns a session that has the caller as its one user.
func openSession(ctx context.Context, v *spec.Version, dir string, how setup, log *slog.Logger) (*session, error) {
	path := filepath.Join(dir, filepath.FromSlash(v.Entry))
	file, err := onnxfile.Read(path)
	if err != nil {
		return nil, err
	}
	for _, output := range v.Outputs {
		if _, ok := tensor.FindInfo(file.Outputs, output.Name); !ok {
			return nil, fmt.Errorf("%s has no output %q; it has %s", v.Entry, output.Name, tensor.Names(file.Outputs))
		}
	}
	file.Inputs = file.InputsWith(func(name string) bool { return slices.Contains(tensor.NameList(v.Inputs), name) })
	s := &session{model: v.Model, file: file, outputs: v.Outputs}
	s.api, err = startRuntime(ctx, log)
	if err != nil {
		return nil, err
	}
	path, cleanUp, err := gather(path, file, how.checksIndices())
	if err != nil {
		return nil, err
	}
	defer cleanUp()
	defer trimMalloc()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	s.handle, err = s.api.openFile(path, how)
	if err != nil {
		return nil, fmt.Errorf("ONNX Runtime %s cannot load %s: %s", s.api.version, v.Entry, plainReason(err))
	}
	_, _ = s.touchArena() // If that fails, more memory stays after a large run.
	s.users.Store(1)
	return s, nil
}

func (s *session) release() {
	if s.users.Add(-1) == 0 {
		s.api.releaseSession(s.handle)
		trimMalloc()
	}
}
