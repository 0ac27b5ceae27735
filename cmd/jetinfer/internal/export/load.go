package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// maxCopied is the largest file that a model gets a copy of to load. Larger ones, such as weights, are linked.
const maxCopied = 1 << 20

// Models says what to read and load.
type Models struct {
	// Dir, Beside and FollowLinks are as for modeldir.Load.
	Dir, Beside string
	FollowLinks bool
	// GPU also installs what a GPU needs for the models that can do without one.
	GPU      bool
	Runtimes load.List
	Log      *slog.Logger
}

// Preload loads each version once, so that all that it needs is installed. It is a step in the build of an image.
func Preload(ctx context.Context, m Models) error {
	sources := hub.NewClient(m.Log)
	defer sources.Close()
	folders, err := m.read(ctx, sources)
	if err != nil {
		return err
	}
	return loader{Models: m, sources: sources, inImage: true}.loadAll(ctx, folders)
}

// read leaves out no model of a Triton repository, since an image that lacks one would look whole.
func (m Models) read(ctx context.Context, sources modeldir.Hub) ([]modeldir.Folder, error) {
	return modeldir.Load(ctx, m.Dir, m.Runtimes.Readers(), nil, modeldir.Options{Hub: sources, Log: m.Log, FollowLinks: m.FollowLinks, Beside: m.Beside})
}

func (m Models) usesGPU(v *spec.Version) bool { return needsGPU(v) || v.GPU != nil && m.GPU }

func needsGPU(v *spec.Version) bool { return v.GPU != nil && !v.GPU.Optional }

// callsOut reports whether a version is the operation that asks a server, with credentials that only a replica has.
func callsOut(v *spec.Version) bool { return v.Op == "http" }

// loader loads versions as a replica would, without a broker or a GPU.
type loader struct {
	Models
	sources modeldir.Hub
	// inImage is unset on the host that exports, which needs only what goes into a lock.
	inImage bool
}

func (l loader) loadAll(ctx context.Context, folders []modeldir.Folder) error {
	for _, folder := range folders {
		for _, v := range folder.Model.Versions {
			if v.Runtime == spec.RuntimeEnsemble || callsOut(v) || engine.NeedsLlama(v) && !l.inImage {
				continue
			}
			l.Log.Info("loading", "model", v.Model, "version", v.Number)
			if err := l.load(ctx, *v, folder.Paths); err != nil {
				return fmt.Errorf("loading %v: %w", v, err)
			}
		}
	}
	return nil
}

func (l loader) load(ctx context.Context, v spec.Version, paths map[string]string) error {
	dir, err := os.MkdirTemp("", "jetinfer-export-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := l.checkOut(ctx, &v, paths, dir); err != nil {
		return err
	}
	v.Instances = 1
	request := load.Request{Version: &v, Dir: dir, Log: l.Log}
	switch {
	case !l.usesGPU(&v):
	case v.Runtime != spec.RuntimeONNX:
		err = l.Runtimes.Prepare(ctx, request)
	case l.inImage:
		err = onnx.InstallWithoutDriver(ctx, l.Log)
	}
	if err != nil || needsGPU(&v) {
		return err
	}
	runners, err := l.Runtimes.Load(ctx, request)
	for _, runner := range runners {
		err = errors.Join(err, runner.Close())
	}
	return err
}

func (l loader) checkOut(ctx context.Context, v *spec.Version, paths map[string]string, dir string) error {
	for _, file := range v.Files {
		if err := place(paths[file.Digest], filepath.Join(dir, file.Path), file.Size); err != nil {
			return err
		}
	}
	for _, file := range v.HubFiles {
		local, err := l.sources.Fetch(ctx, file)
		if err == nil {
			err = place(local, filepath.Join(dir, file.Path), file.Size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// place makes no symbolic link, since ONNX Runtime refuses weights behind one.
func place(from, to string, size int64) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	if size > maxCopied && os.MkdirAll(filepath.Dir(to), folderMode) == nil && os.Link(from, to) == nil {
		return nil
	}
	return copyFile(from, to)
}

// copyFile keeps only whether a file is a program.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(to), folderMode)); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode|info.Mode().Perm()&0o111)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	return os.WriteFile(path, content, fileMode)
}
