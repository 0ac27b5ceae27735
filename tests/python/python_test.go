package python

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestWheel borrows the package's dependencies from a cached environment. TestInstalling has pip fetch them.
func TestWheel(t *testing.T) {
	packages := []string{"hatchling==1.33.0", "httpx==0.29.0", "pillow", "pip", "pydantic", "pytest==9.2.0", "ruamel.yaml", "sniffio"}
	tools, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: packages}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	// `go test` forgets a cached result only for files that the test itself has looked at.
	require.NoError(t, filepath.WalkDir(mesh.Path("python"), func(_ string, _ fs.DirEntry, err error) error { return err }))

	dir := t.TempDir()
	run := func(variable string, command ...string) string {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 3*mesh.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Dir, cmd.Env = dir, append(pyenv.Environ(), variable)
		output, err := mesh.Tie(t, cmd).CombinedOutput()
		require.NoError(t, err, string(output))
		return strings.TrimSpace(string(output))
	}
	const noBinary = "JETINFER_WHEEL_BINARY="
	build := []string{tools, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", mesh.Path("python")}
	run(noBinary, build...)
	require.FileExists(t, filepath.Join(dir, "jetinfer-"+wire.Release+"-py3-none-any.whl"), "a clone gives the package alone")
	run(noBinary+mesh.Binary(), append(build, "--wheel-dir", "dist")...)
	wheels, err := filepath.Glob(filepath.Join(dir, "dist", "*"))
	require.NoError(t, err)
	require.Len(t, wheels, 1)
	require.Regexp(t, `-py3-none-(manylinux_2_\d+|macosx_\d+_0|linux)_\w+\.whl$`, wheels[0])

	// Nothing is on PATH but the new environment: neither Go nor another jetinfer.
	bin := filepath.Join(dir, "fresh", "bin")
	python, path := filepath.Join(bin, "python"), "PATH="+bin
	run(path, tools, "-m", "venv", "--without-pip", "fresh")
	run(path, tools, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheels[0])
	const printPackages = "import sysconfig; print(sysconfig.get_path('purelib'))"
	mesh.Write(t, run(path, python, "-c", printPackages), map[string]string{"borrowed.pth": run(path, tools, "-c", printPackages)})

	require.NoError(t, os.CopyFS(filepath.Join(dir, "tests"), os.DirFS(mesh.Path("python", "tests"))))
	t.Log(run(path, python, "-m", "pytest", "--quiet", "--tb=short", "tests"))
}
