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
	"strings"
)

// wheelPython is the Python whose wheels InstallPackage asks for. The library
// inside is the same for all, but not every Python has a wheel.
const wheelPython = "3.13"

// InstallPackage unpacks one wheel without dependencies into target, from where this host's settings say.
// The installer's output goes to the log as progress; the error carries its last lines.
func InstallPackage(ctx context.Context, requirement, target string, log *slog.Logger) error {
	target, err := filepath.Abs(target)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	i, err := packageInstaller(ctx)
	if err == nil {
		i.log = log
		err = i.findUV(ctx, "")
	}
	if err == nil {
		log.Info("installing a package", "package", requirement, "into", target)
		// Links into uv's cache can break when that is cleaned, and cause a warning across file systems.
		// pip holds a wheel's Requires-Python against the running Python, whatever --python-version says.
		err = i.install(ctx, []string{"--link-mode=copy"}, []string{"--ignore-requires-python"},
			"--no-deps", "--only-binary=:all:", "--python-version", wheelPython, "--target", target, "--", requirement)
	}
	if err != nil {
		return fmt.Errorf("installing %s: %w", requirement, err)
	}
	return nil
}

func packageInstaller(ctx context.Context) (*installer, error) {
	host, err := hostSettings()
	if err != nil {
		return nil, err
	}
	// At the root, uv finds no project whose settings pip would not know.
	i := &installer{settings: host, dir: "/"}
	for _, name := range []string{os.Getenv(pythonVariable), "python3", "python"} {
		if name == "" {
			continue
		}
		output, err := command(ctx, name, "-c", "import pip, sys; print(sys.executable)").Output()
		if err == nil {
			i.python = strings.TrimSpace(string(output))
			return i, nil
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if hasUV() {
		return i, nil
	}
	return nil, errors.New("found neither uv nor a Python with pip on PATH; install one (on Debian and Ubuntu: apt install python3-pip)")
}

func hasUV() bool {
	_, err := exec.LookPath("uv")
	return err == nil
}
