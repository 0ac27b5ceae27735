package pyenv

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const (
	// sourcesFolder is where an environment has the copy of a manifest that it is built from.
	sourcesFolder = "requirements"
	// heldFile is written there. No model has a file of this name, since hidden ones are not pushed.
	heldFile = ".held.txt"
	// createScript makes a bare environment. It prints the folder for its packages, and then the wheels that venv would put there.
	createScript = `import glob, os, sys, sysconfig, venv
venv.create(sys.argv[1], symlinks=True)
print(glob.glob(os.path.join(glob.escape(sys.argv[1]), "lib", "*", "site-packages"))[0])
folders = [sysconfig.get_config_var("WHEEL_PKG_DIR") or "/nonexistent", os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
for name in ["pip", "setuptools"] if sys.version_info < (3, 12) else ["pip"]:
    wheels = [wheel for folder in folders for wheel in sorted(glob.glob(os.path.join(glob.escape(folder), name + "-*.whl")), reverse=True)]
    print(*wheels[:1])`
	// bytecodeHook runs at each start of an environment's Python. Compiling every module at installation takes minutes, and
	// most are never imported. So each is compiled by its first import, and that must be kept even where an image has set
	// PYTHONDONTWRITEBYTECODE. The folder that holds the environments also has jetinfer's own modules, which
	// every start imports. What is outside it stays as that variable asks.
	bytecodeHook = `import os
import sys

if sys.dont_write_bytecode:
    from importlib.machinery import SourceFileLoader

    write = SourceFileLoader.set_data

    def write_inside(self: SourceFileLoader, path: str, *args: object, **kwargs: object) -> None:
        if path.startswith(os.path.dirname(sys.prefix) + "/"):
            write(self, path, *args, **kwargs)

    SourceFileLoader.set_data = write_inside
    sys.dont_write_bytecode = False
`
	pipScript = "#!/bin/sh\nexec \"${0%/*}/python\" -m pip \"$@\"\n"
)

var torchPinPattern = regexp.MustCompile(`(?m)^(torch|torchvision|torchaudio)\s*==\s*(\d[\d.]*\d)\s*$`)

// build is the making of one environment.
type build struct {
	installer
	wanted *manifest
	// root is the environment, and site is its folder of packages.
	root, site string
	hostIndex  string
}

func buildEnvironment(ctx context.Context, base basePython, wanted *manifest, dir string, log *slog.Logger) error {
	host, err := hostSettings()
	if err != nil {
		return err
	}
	b := &build{wanted: wanted, root: dir, hostIndex: host.index}
	b.dir, b.named, b.log = filepath.Join(dir, sourcesFolder), wanted.variables(), log
	if err := b.create(ctx, base); err != nil {
		return fmt.Errorf("creating a Python environment: %w", err)
	}
	if err := wanted.copyTo(b.dir); err != nil {
		return err
	}
	b.settings = wanted.settings(host, b.dir)
	if err := b.findInstallers(ctx); err != nil {
		return err
	}
	if wanted.cpuTorch && runtime.GOOS == "linux" && b.installCPUTorch(ctx) {
		return nil
	}
	if err := b.installAll(ctx); err != nil {
		return fmt.Errorf("installing the requirements for Python %s: %w", base.Version.series(), err)
	}
	return nil
}

// create makes the environment as `python -m venv` would, whichever installer fills it, since models come
// to rely on the pip and setuptools in there. Unpacking those takes a fraction of the time that installing does.
func (b *build) create(ctx context.Context, base basePython) error {
	var complaint strings.Builder
	cmd := command(ctx, base.Path, "-I", "-c", createScript, b.root)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s ended with %w: %s", base.Path, err, complaint.String())
	}
	paths := strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
	if len(paths) == 0 {
		return fmt.Errorf("%s did not say where its packages go", base.Path)
	}
	b.site = paths[0]
	for _, wheel := range paths[1:] {
		if err := unpack(wheel, b.site); err != nil {
			return err
		}
	}
	if exists(filepath.Join(b.site, "pip")) {
		b.python = pythonIn(b.root)
		err = errors.Join(os.WriteFile(filepath.Join(b.root, "bin", "pip"), []byte(pipScript), 0o755),
			os.WriteFile(filepath.Join(b.root, "bin", "pip3"), []byte(pipScript), 0o755))
	}
	return errors.Join(err,
		os.WriteFile(filepath.Join(b.site, "_jetinfer_bytecode.py"), []byte(bytecodeHook), 0o644),
		os.WriteFile(filepath.Join(b.site, "_jetinfer_bytecode.pth"), []byte("import _jetinfer_bytecode\n"), 0o644),
		// This ends uv's search for settings, which would otherwise find those of a project that the cache is in.
		os.WriteFile(filepath.Join(b.root, uvFile), nil, 0o644))
}

func unpack(wheel, dir string) error {
	archive, err := zip.OpenReader(wheel)
	if err != nil {
		return err
	}
	defer archive.Close()
	return os.CopyFS(dir, archive)
}

func (b *build) findInstallers(ctx context.Context) error {
	if b.python == "" && !hasUV() {
		return fmt.Errorf("this Python cannot install packages; %s", venvAdvice)
	}
	return b.findUV(ctx, b.hostIndex)
}

// installAll installs the model's packages, and then what is still missing. numpy comes last because a resolver
// that is asked for it by name takes the newest, and then falls back on old releases of whatever needs an older one.
func (b *build) installAll(ctx context.Context, more ...string) (err error) {
	into := []string{"--python", pythonIn(b.root)}
	if b.wanted.uv.sync {
		b.uvVariables = map[string]string{"UV_PROJECT_ENVIRONMENT": b.root}
		err = b.runUV(ctx, []string{"sync"}, append(into, "--inexact", "--no-default-groups", "--no-install-project")...)
	} else if b.wanted.listed() {
		err = b.install(ctx, into, nil, append([]string{"-r", requirementsFile}, more...)...)
	}
	if err != nil {
		return err
	}
	pins := b.installedPins()
	if len(b.wanted.added) == 0 && slices.ContainsFunc(pins, func(pin string) bool { return nameOf(pin) == "numpy" }) {
		return nil
	}
	// What is installed by now is the model's own choice, and must stay. Its constraints hold too, unless their hashes would be demanded.
	if !b.wanted.apart {
		pins = append(pins, b.wanted.constraints...)
	}
	if err := os.WriteFile(filepath.Join(b.dir, heldFile), []byte(strings.Join(pins, "\n")), 0o644); err != nil {
		return err
	}
	return b.install(ctx, into, nil, slices.Concat([]string{"-c", heldFile}, b.wanted.added, []string{"numpy"})...)
}

func (b *build) installedPins() []string {
	entries, _ := os.ReadDir(b.site) // An installer has just written there.
	var pins []string
	for _, entry := range entries {
		stem, isPackage := strings.CutSuffix(entry.Name(), ".dist-info")
		name, version, _ := strings.Cut(stem, "-")
		if isPackage && name != "pip" && name != "setuptools" {
			pins = append(pins, name+"=="+version)
		}
	}
	return pins
}

// installCPUTorch tries to install everything with PyTorch's CPU build, and reports whether it did. On Linux the
// plain build brings gigabytes of CUDA libraries. A user who has chosen any source of packages is never sent
// elsewhere: the build is sought there, as the pinned version with +cpu. Otherwise uv gets it from PyTorch's own index.
func (b *build) installCPUTorch(ctx context.Context) bool {
	attempt := *b
	var pins []string
	switch {
	case b.wanted.uv.reason != "" || b.wanted.apart || os.Getenv("UV_TORCH_BACKEND") != "":
		return false // The user has settled which build it is.
	case b.choosesSources():
		for _, match := range torchPinPattern.FindAllStringSubmatch(b.wanted.lists[requirementsFile], -1) {
			pins = append(pins, match[1]+"=="+match[2]+"+cpu")
		}
		if len(pins) == 0 {
			return false
		}
		if attempt.uv != "" && attempt.needsPip == "" {
			attempt.python = "" // One installer's word is enough here.
		}
	case b.needsPip != "":
		return false
	default:
		attempt.needsUV = "PyTorch's CPU build"
		attempt.uvVariables = map[string]string{"UV_TORCH_BACKEND": "cpu", "UV_INDEX_STRATEGY": "first-index"}
	}
	err := attempt.findUV(ctx, b.hostIndex)
	if err == nil {
		err = attempt.installAll(ctx, pins...)
	}
	if err != nil && ctx.Err() == nil {
		b.log.Info("PyTorch's CPU build is not to be had; installing the plain one")
	}
	return err == nil
}
