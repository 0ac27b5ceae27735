package pyenv

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
)

// CheckInstaller returns the error that InstallPackage would have for want of an installer.
func CheckInstaller(ctx context.Context) error {
	_, err := packageInstaller(ctx)
	return err
}

// CheckPython describes the Python that models would run on, or says what it lacks. It installs nothing.
func CheckPython(ctx context.Context) (string, error) {
	if os.Getenv(pythonVariable) != "" {
		return checkNamedPython(ctx)
	}
	base, err := findBase(ctx)
	if err != nil {
		return "", err
	}
	found := fmt.Sprintf("%d.%d at %s", base.Major, base.Minor, base.Path)
	if _, err := exec.LookPath("uv"); err == nil {
		return found + "; uv builds environments", nil
	}
	if command(ctx, base.Path, "-I", "-c", "import ensurepip, venv").Run() != nil {
		return "", fmt.Errorf("%s cannot build environments; install uv, or Python's venv module "+
			"(on Debian and Ubuntu: apt install python3-venv), or set %s to an interpreter that has your models' packages", found, pythonVariable)
	}
	return found + "; venv and pip build environments", nil
}

func checkNamedPython(ctx context.Context) (string, error) {
	python, err := Interpreter(ctx, Requirements{}, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", err
	}
	base, err := describe(ctx, python)
	if err != nil {
		return "", fmt.Errorf("%w; set %s to a Python interpreter", err, pythonVariable)
	}
	found := fmt.Sprintf("%d.%d at %s", base.Major, base.Minor, python)
	if base.Major != 3 || base.Minor < oldestMinor {
		return "", fmt.Errorf("%s is too old; set %s to Python 3.%d or newer", found, pythonVariable, oldestMinor)
	}
	probe := exec.CommandContext(ctx, python, "-c", "import numpy")
	probe.Env = Environ() // As for a model, which may find its packages through any variable.
	if probe.Run() != nil {
		return "", fmt.Errorf("%s lacks numpy; run `%s -m pip install numpy`, or unset %s", found, python, pythonVariable)
	}
	return found + ", used as it is (" + pythonVariable + ")", nil
}
