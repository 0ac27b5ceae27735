package pyenv

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

const (
	oldestMinor = 10
	// newestMinor only bounds the search for names such as python3.12; python3 may be newer.
	newestMinor = 16
	// sourcesFolder is where an environment has the copy of a manifest that it is built from.
	sourcesFolder = "requirements"
	// describeScript looks through shims and virtual environments.
	describeScript = `import json, os, sys
print(json.dumps({
    "path": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "build": sys.version, "major": sys.version_info[0], "minor": sys.version_info[1]}))`
)

// basePython is the interpreter that environments are made from.
type basePython struct {
	Path, Build  string
	Major, Minor int
}

// Interpreter returns the absolute path of a Python that has numpy and the requirements.
// It builds an environment unless the cache has one for the same content and base
// interpreter. JETINFER_PYTHON is used as it is, and nothing is installed into it.
func Interpreter(ctx context.Context, requirements Requirements, log *slog.Logger) (string, error) {
	if name := os.Getenv(pythonVariable); name != "" {
		python, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s must name a Python interpreter, such as .venv/bin/python: %w", pythonVariable, err)
		}
		return filepath.Abs(python)
	}
	wanted, err := readManifest(requirements)
	if err != nil {
		return "", err
	}
	base, err := findBase(ctx)
	if err != nil {
		return "", err
	}
	digest, err := wanted.digest(base)
	if err != nil {
		return "", err
	}
	area, err := cache.Area(cache.Python)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(area, fmt.Sprintf("%d.%d-%s", base.Major, base.Minor, digest))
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
	return pythonIn(dir), nil
}

// addOwners ties an environment to its revision. One that has nothing of a model's own suits any other, so it does not go with that model.
func addOwners(environment string, requirements Requirements, wanted *manifest) (err error) {
	if folder := cmp.Or(requirements.For, requirements.Dir); folder != "" {
		err = cache.AddOwner(environment, filepath.Base(folder))
	}
	if err == nil && (requirements.Dir == "" || wanted.empty()) {
		err = cache.AddOwner(environment, cache.Anyone)
	}
	return err
}

func pythonIn(environment string) string { return filepath.Join(environment, "bin", "python") }

func buildEnvironment(ctx context.Context, base basePython, wanted *manifest, dir string, log *slog.Logger) error {
	create := []string{base.Path, "-m", "venv", dir}
	install := []string{pythonIn(dir), "-m", "pip", "install"}
	if uv, err := exec.LookPath("uv"); err == nil {
		create = []string{uv, "venv", "--quiet", "--no-project", "--python", base.Path, dir}
		// Unlike pip, uv writes no bytecode unasked, and under PYTHONDONTWRITEBYTECODE every start would compile anew.
		install = []string{uv, "pip", "install", "--compile-bytecode", "--python", pythonIn(dir)}
	}
	if err := runInstaller(ctx, filepath.Dir(dir), nil, log, create...); err != nil {
		return fmt.Errorf("creating a Python environment: %w\nInstall uv, or Python's venv module (on Debian and Ubuntu: "+
			"apt install python3-venv), or set %s to an interpreter that has the model's packages", err, pythonVariable)
	}
	const advice = "To manage packages yourself, set " + pythonVariable + " to an interpreter that has them"
	sources := filepath.Join(dir, sourcesFolder)
	if err := wanted.copyTo(sources); err != nil {
		return err
	}
	if !wanted.empty() {
		if err := runInstaller(ctx, sources, wanted.variables(), log, append(install, "-r", requirementsFile)...); err != nil {
			return fmt.Errorf("installing the requirements for Python %d.%d: %w\n%s", base.Major, base.Minor, err, advice)
		}
	}
	// A step of its own keeps the numpy that the requirements chose, and suits lists with hashes.
	if err := runInstaller(ctx, dir, nil, log, append(install, "numpy")...); err != nil {
		return fmt.Errorf("installing numpy: %w\n%s", err, advice)
	}
	return nil
}

// findBase returns the first Python on PATH that is new enough, or else one that uv manages.
func findBase(ctx context.Context) (basePython, error) {
	names := []string{"python3", "python"}
	for minor := newestMinor; minor >= oldestMinor; minor-- {
		names = append(names, fmt.Sprintf("python3.%d", minor))
	}
	found := "none was found on PATH"
	for _, name := range names {
		base, err := describe(ctx, name)
		if err != nil {
			continue
		}
		if base.Major == 3 && base.Minor >= oldestMinor {
			return base, nil
		}
		found = fmt.Sprintf("%s is %d.%d", base.Path, base.Major, base.Minor)
	}
	managed, err := command(ctx, "uv", "python", "find", "--no-project", fmt.Sprintf(">=3.%d", oldestMinor)).Output()
	if err == nil {
		return describe(ctx, strings.TrimSpace(string(managed)))
	}
	if ctx.Err() != nil {
		return basePython{}, context.Cause(ctx)
	}
	return basePython{}, fmt.Errorf("this model needs Python 3.%d or newer, but %s; install one (with uv: uv python install), or set %s",
		oldestMinor, found, pythonVariable)
}

func describe(ctx context.Context, python string) (basePython, error) {
	var base basePython
	output, err := command(ctx, python, "-I", "-c", describeScript).Output()
	if err == nil {
		err = json.Unmarshal(output, &base)
	}
	if err != nil {
		return base, fmt.Errorf("asking %s for its version: %w", python, err)
	}
	return base, nil
}
