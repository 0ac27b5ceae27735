// Package export writes the build context of an image that serves models with no network.
//
// An export loads the models on this host, and notes which files of their sources they read and which packages they
// got. Both go into the context's bundle. The image's build loads them again, which installs those packages into the
// bundle, and then once more without a network, which proves that nothing is missing.
package export

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

const (
	folderMode, programMode, fileMode = 0o755, 0o755, 0o644
	// The context's parts, as the Dockerfile names them.
	modelsFolder, bundleFolder, binaryFile = "models", "bundle", "jetinfer"
)

// Result says what was written.
type Result struct {
	Models []string
	// Notes say what the build cannot prove.
	Notes []string
}

// Write makes the folder to, which must not exist, with a copy of the Linux program at binary. After an error there is no such folder.
func Write(ctx context.Context, m Models, binary, to string) (Result, error) {
	if err := checkTarget(m.Dir, to); err != nil {
		return Result{}, err
	}
	release, err := debianFor(binary)
	if err != nil {
		return Result{}, err
	}
	client := hub.NewClient(m.Log)
	defer client.Close()
	e := &export{Models: m, sources: newSources(client), locks: map[string]pyenv.Lock{}, image: image{Debian: release, GPU: m.GPU}}
	ctx = pyenv.RecordLocks(ctx, e.addLock)
	folders, err := m.read(ctx, e.sources)
	if err != nil {
		return Result{}, err
	}
	e.dir, err = os.MkdirTemp(filepath.Dir(to), ".jetinfer-export-")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(e.dir)
	for _, folder := range folders {
		if err := e.addModel(ctx, folder); err != nil {
			return Result{}, err
		}
	}
	if err := (loader{Models: m, sources: e.sources}).loadAll(ctx, folders); err != nil {
		return Result{}, err
	}
	err = errors.Join(e.sources.write(filepath.Join(e.dir, bundleFolder)), e.writeLocks(), copyFile(binary, filepath.Join(e.dir, binaryFile)))
	if err == nil {
		// The image's copy is root's and keeps this mode, so a strict umask would keep the image's user from running it.
		err = errors.Join(os.Chmod(filepath.Join(e.dir, binaryFile), programMode), e.image.write(filepath.Join(e.dir, "Dockerfile")))
	}
	if err != nil {
		return Result{}, err
	}
	return e.result, os.Rename(e.dir, to)
}

func checkTarget(dir, to string) error {
	if _, err := os.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, fmt.Errorf("%s is in the way; remove it, or name a new folder with --to", to))
	}
	absolute, err := filepath.Abs(to)
	if err != nil {
		return err
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(absolute))
	if err != nil {
		return fmt.Errorf("--to must be in a folder that exists: %w", err)
	}
	models, _ := os.Stat(dir) // Reading the models reports one that is missing.
	for ; models != nil && parent != filepath.Dir(parent); parent = filepath.Dir(parent) {
		if info, err := os.Stat(parent); err == nil && os.SameFile(info, models) {
			return fmt.Errorf("%s is inside %s, where it would be taken for a model's files; name a folder elsewhere with --to", to, dir)
		}
	}
	return nil
}

// export is one context while it is written.
type export struct {
	Models
	dir     string
	sources *sources
	image   image
	result  Result

	mu    sync.Mutex
	locks map[string]pyenv.Lock
}

func (e *export) addLock(lock pyenv.Lock) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.locks[lock.Name] = lock
}

func (e *export) writeLocks() error {
	for _, name := range slices.Sorted(maps.Keys(e.locks)) {
		lock := e.locks[name]
		e.image.addPython(lock.Python)
		if err := writeFile(filepath.Join(e.dir, bundleFolder, pyenv.BundleLocks, name), []byte(lock.Text)); err != nil {
			return err
		}
	}
	return nil
}

func (e *export) addModel(ctx context.Context, folder modeldir.Folder) error {
	e.result.Models = append(e.result.Models, folder.Model.Name)
	e.image.Packages = append(e.image.Packages, folder.SystemPackages...)
	var revisions []string
	for _, v := range folder.Model.Versions {
		revisions = append(revisions, v.Revision)
		if engine.NeedsLlama(v) {
			e.image.Llama, e.image.LlamaGPU = true, e.image.LlamaGPU || e.usesGPU(v)
		}
		if needsGPU(v) {
			e.result.Notes = append(e.result.Notes, fmt.Sprintf("%v needs a GPU, so the build installs it but cannot load it; what its own code downloads will be missing.", v))
		}
		if callsOut(v) {
			e.result.Notes = append(e.result.Notes, fmt.Sprintf("%v starts with no network, but calls a server for each request.", v))
		}
		for _, file := range v.HubFiles {
			if _, err := e.sources.Fetch(ctx, file); err != nil {
				return fmt.Errorf("%v: %w", v, err)
			}
		}
	}
	for _, original := range folder.Originals {
		if err := e.addOriginal(original, filepath.Join(e.dir, modelsFolder, folder.Model.Name, original.Name), revisions); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (e *export) addOriginal(original modeldir.Original, to string, revisions []string) (err error) {
	switch {
	case original.Path == "":
		return os.MkdirAll(to, folderMode)
	case original.Config:
		err = e.copyConfig(original.Path, to, revisions)
	default:
		err = copyFile(original.Path, to)
	}
	if err != nil {
		return err
	}
	return refuseSecrets(to, original.Path)
}

// copyConfig takes the secrets out of the sources, whose files are in the bundle. It adds the revisions because
// `up` pushes only a folder that has changed, and a source may have changed alone since an earlier image.
func (e *export) copyConfig(from, to string, revisions []string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	text := e.sources.withoutSecrets(string(charset.Convert(data)))
	return writeFile(to, []byte(text+"\n# Exported as "+strings.Join(revisions, " ")+"\n"))
}
