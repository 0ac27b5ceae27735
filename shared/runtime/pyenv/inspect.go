package pyenv

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
)

const venvAdvice = "install uv, or Python's venv module (on Debian and Ubuntu: apt install python3-venv), " +
	"or set " + pythonVariable + " to an interpreter that has your models' packages"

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
	base, err := choice{}.first(ctx)
	if err != nil {
		return "", err
	}
	host, err := hostSettings()
	if err != nil {
		return "", err
	}
	found := base.Version.series() + " at " + base.Path
	if others := (choice{}).others(ctx, base); len(others) > 0 {
		found += " (also " + listVersions(others) + ")"
	}
	hasPip := command(ctx, base.Path, "-I", "-c", "import ensurepip").Run() == nil
	switch {
	case !hasPip && !hasUV():
		return "", fmt.Errorf("%s cannot build environments; %s", found, venvAdvice)
	case host.uvReason() != "":
		found += ", with uv because of " + host.uvReason()
	case hasPip && host.needsPip != "":
		found += ", with pip because of " + host.needsPip
	case hasUV():
		found += ", with uv"
	default:
		found += ", with pip"
	}
	if index, err := url.Parse(host.index); err == nil && index.Host != "" && !host.noIndex {
		found += "; packages come from " + index.Host // The rest of the URL may hold a token.
	}
	return found, nil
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
	found := base.Version.series() + " at " + python
	if !(choice{}).allowed().has(base.Version) {
		return "", fmt.Errorf("%s is too old; set %s to Python 3.%d or newer", found, pythonVariable, oldestMinor)
	}
	probe := exec.CommandContext(ctx, python, "-c", "import numpy")
	probe.Env = Environ() // As for a model, which may find its packages through any variable.
	if probe.Run() != nil {
		return "", fmt.Errorf("%s lacks numpy; run `%s -m pip install numpy`, or unset %s", found, python, pythonVariable)
	}
	return found + ", used as it is (" + pythonVariable + ")", nil
}
