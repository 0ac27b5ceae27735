// Package pyenv gets things from the Python package index: environments for
// Python models, and single wheels that carry a native library.
package pyenv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
)

// wheelPython is the Python whose wheels InstallPackage asks for. The library
// inside is the same for all, but not every Python has a wheel.
const wheelPython = "3.13"

// InstallPackage unpacks one wheel without dependencies into target, with uv where present, else pip.
// The installer's output goes to the log as progress; the error carries its last lines.
func InstallPackage(ctx context.Context, requirement, target string, log *slog.Logger) error {
	target, err := filepath.Abs(target)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	install, err := packageInstaller(ctx)
	if err == nil {
		log.Info("installing a package", "package", requirement, "into", target)
		err = runInstaller(ctx, "", nil, log, append(install,
			"--no-deps", "--only-binary=:all:", "--python-version", wheelPython, "--target", target, "--", requirement)...)
	}
	if err != nil {
		return fmt.Errorf("installing %s: %w", requirement, err)
	}
	return nil
}

func packageInstaller(ctx context.Context) ([]string, error) {
	if uv, err := exec.LookPath("uv"); err == nil {
		// Links into uv's cache can break when that is cleaned, and cause a warning across file systems.
		return []string{uv, "pip", "install", "--link-mode=copy"}, nil
	}
	for _, name := range []string{os.Getenv(pythonVariable), "python3", "python"} {
		if name != "" && command(ctx, name, "-m", "pip", "--version").Run() == nil {
			// pip holds a wheel's Requires-Python against the running Python, whatever --python-version says.
			return []string{name, "-m", "pip", "install", "--no-compile", "--ignore-requires-python"}, nil
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, errors.New("found neither uv nor a Python with pip on PATH; install one (on Debian and Ubuntu: apt install python3-pip)")
}
