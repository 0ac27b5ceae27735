package pyenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// Requirements says what an environment needs besides numpy. The zero value needs nothing more.
// An environment depends on the contents of files and never on their place, so a push and a replica share one.
type Requirements struct {
	// Dir is a folder whose requirements.txt and pyproject.toml, if it has them, are installed.
	// They may include other lists, and name wheels or source packages inside the folder.
	Dir string
	// Folder stands in for Dir where the files are not in one place, as at a push.
	Folder Folder
	// SourcesOnly takes from the folder only where packages come from, and installs none of those that it asks for.
	SourcesOnly bool
	// Packages are further requirements, such as "tokenizers==0.23.3". A clash with the folder's is an error.
	Packages []string
	// Defaults are like Packages, but each gives way if the folder names the same package.
	Defaults []string
	// Python is the version that the model needs: "3.12", or a range such as ">=3.11,<3.14".
	Python string
	// PreferPython is written in the same way. It is tried first if it is installed and allowed.
	PreferPython string
	// CPUTorch asks for PyTorch's CPU build if that can be had. It is for a model that will have no GPU.
	CPUTorch bool
	// For is the folder of the revision that will run in the environment, where that is not Dir.
	// The environment stays in the cache for as long as that folder does.
	For string
}

// Folder is a model's files, by their paths. It need not be able to open folders.
type Folder interface {
	fs.FS
	Names() []string
}

// Interpreter returns the absolute path of a Python that has numpy and the requirements.
// It builds an environment unless the cache has one for the same content and base interpreter. If the packages do
// not suit that interpreter, it tries the host's others. JETINFER_PYTHON is used as it is, and nothing is installed into it.
func Interpreter(ctx context.Context, requirements Requirements, log *slog.Logger) (string, error) {
	if name := os.Getenv(pythonVariable); name != "" {
		return namedInterpreter(ctx, name, requirements.Python, log)
	}
	wanted, err := readManifest(requirements)
	if err != nil {
		return "", err
	}
	if python, err := wanted.fromBundle(ctx, log); python != "" || err != nil {
		return python, err
	}
	return fromCache(ctx, requirements, wanted, log)
}

func fromCache(ctx context.Context, requirements Requirements, wanted *manifest, log *slog.Logger) (string, error) {
	first, err := wanted.python.first(ctx)
	if err != nil {
		return "", err
	}
	firstDir, err := wanted.dirFor(first)
	if err != nil {
		return "", err
	}
	// An environment that was built because the first choice failed says so, which spares later starts that failure.
	mark := "instead-of-" + filepath.Base(firstDir)
	marks, _ := fs.Glob(os.DirFS(filepath.Dir(firstDir)), "*/"+mark)
	tried := []basePython{first}
	if len(marks) > 0 && !cache.IsBuilt(firstDir) {
		for _, base := range wanted.python.others(ctx, first) {
			if dir, err := wanted.dirFor(base); err == nil && exists(filepath.Join(dir, mark)) {
				return useEnvironment(ctx, base, dir, requirements, wanted, log)
			}
		}
	}
	python, failure := useEnvironment(ctx, first, firstDir, requirements, wanted, log)
	if mayFitOther(failure) {
		for _, base := range wanted.python.others(ctx, first) {
			needed, _ := parseRange(neededPython(failure)) // One that cannot be read rules nothing out.
			if !needed.has(base.Version) {
				continue
			}
			log.Info("the requirements may not suit this Python; trying another", "was", tried[len(tried)-1].Version.series(), "next", base.Path)
			dir, err := wanted.dirFor(base)
			if err == nil {
				python, err = useEnvironment(ctx, base, dir, requirements, wanted, log)
			}
			if err == nil {
				return python, os.WriteFile(filepath.Join(dir, mark), nil, 0o644)
			}
			// A later failure is the better one to report if it got further, or says what it needs.
			tried = append(tried, base)
			if len(needed) > 0 || neededPython(err) != "" {
				failure = err
			}
		}
	}
	if failure != nil && ctx.Err() == nil && !errors.Is(failure, errOnlyHere) {
		failure = wanted.python.explain(failure, tried)
	}
	return python, failure
}

func namedInterpreter(ctx context.Context, name, version string, log *slog.Logger) (string, error) {
	python, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s must name a Python interpreter, such as .venv/bin/python: %w", pythonVariable, err)
	}
	if allowed, _ := parseRange(version); len(allowed) > 0 {
		if base, err := describe(ctx, python); err == nil && !allowed.has(base.Version) {
			log.Warn(pythonVariable+" is not the Python that the model asks for", "is", base.Version.series(), "asked", version)
		}
	}
	return filepath.Abs(python)
}

// dirFor returns the place in the cache of the environment that the manifest gives on one base interpreter.
func (m *manifest) dirFor(base basePython) (string, error) {
	digest, err := m.digest(base)
	if err != nil {
		return "", err
	}
	area, err := cache.Area(cache.Python)
	return filepath.Join(area, base.Version.series()+"-"+digest), err
}

func useEnvironment(ctx context.Context, base basePython, dir string, requirements Requirements, wanted *manifest, log *slog.Logger) (string, error) {
	release, err := cache.Use(ctx, dir)
	if err != nil {
		return "", err
	}
	defer release()
	if err := addOwners(dir, requirements, wanted); err != nil {
		return "", err
	}
	err = cache.Build(ctx, dir, func() error {
		start := time.Now()
		log.Info("building a Python environment; later starts reuse it", "python", base.Path, "dir", dir)
		if err := buildEnvironment(ctx, base, wanted, dir, log); err != nil {
			return err
		}
		log.Info("the Python environment is ready", "took", time.Since(start).Round(time.Millisecond))
		return nil
	})
	// The lists are a model's files too. Only a copy with its own packages stays, since editable installs point into it.
	if err == nil && len(wanted.files) == 0 {
		err = os.RemoveAll(filepath.Join(dir, sourcesFolder))
	}
	if err != nil {
		return "", err
	}
	return pythonIn(dir), wanted.recordLock(ctx, base, dir)
}

// addOwners ties an environment to its revision. One that has nothing of a model's own suits any other, so it does not go with that model.
func addOwners(environment string, requirements Requirements, wanted *manifest) (err error) {
	if folder := cmp.Or(requirements.For, requirements.Dir); folder != "" {
		err = cache.AddOwner(environment, filepath.Base(folder))
	}
	if err == nil && (wanted.folder == nil || wanted.empty()) {
		err = cache.AddOwner(environment, cache.Anyone)
	}
	return err
}

func pythonIn(environment string) string { return filepath.Join(environment, "bin", "python") }
