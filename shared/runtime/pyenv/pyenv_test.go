package pyenv_test

import (
	"archive/zip"
	"bytes"
	"context"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

const uvVersion = "0.13.15"

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

// wheel returns a package whose one module has its own name as `name`.
func wheel(t *testing.T, name, metadata string) *fstest.MapFile {
	return release(t, name, "1.0", metadata, nil)
}

// release is wheel with a version, and further files that are executable.
func release(t *testing.T, name, version, metadata string, more map[string]string) *fstest.MapFile {
	t.Helper()
	info := name + "-" + version + ".dist-info/"
	files := map[string]string{
		name + ".py":      "name = '" + name + "'",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: " + version + "\n" + metadata,
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   name + ".py,,\n" + info + "METADATA,,\n" + info + "WHEEL,,\n" + info + "RECORD,,\n",
	}
	maps.Copy(files, more)
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, file := range slices.Sorted(maps.Keys(files)) {
		header := &zip.FileHeader{Name: file, Method: zip.Deflate}
		header.SetMode(0o755)
		w, err := archive.CreateHeader(header)
		require.NoError(t, err)
		_, err = w.Write([]byte(files[file]))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return &fstest.MapFile{Data: data.Bytes()}
}

func folder(t *testing.T, files fstest.MapFS) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

// realPython and realUV are found before any test changes the settings that lead to them.
var (
	realPython = sync.OnceValues(func() ([]byte, error) {
		return exec.Command("python3", "-c", "import sys; print(sys._base_executable, end='')").Output()
	})
	realUV = sync.OnceValues(func() (string, error) {
		root, err := cache.Dir()
		if err != nil {
			return "", err
		}
		ctx, dir := context.Background(), filepath.Join(root, "test", "uv-"+uvVersion)
		return filepath.Join(dir, "bin", "uv"), cache.Build(ctx, dir, func() error { return pyenv.InstallPackage(ctx, "uv=="+uvVersion, dir, quiet()) })
	})
)

func testUV(t *testing.T) string {
	uv, err := realUV()
	require.NoError(t, err)
	return uv
}

// useInstaller gives the test an empty cache, no settings, and a PATH that has Python and either uv or no uv.
func useInstaller(t *testing.T, installer string) {
	python, err := realPython()
	require.NoError(t, err)
	bin, uv := t.TempDir(), testUV(t)
	require.NoError(t, os.Symlink(string(python), filepath.Join(bin, "python3")))
	if installer == "uv" {
		require.NoError(t, os.Symlink(uv, filepath.Join(bin, "uv")))
	}
	pyenv.ClearSettings(t)
	t.Setenv("PATH", bin)
	t.Setenv("JETINFER_PYTHON", "")
	t.Setenv("JETINFER_CACHE", t.TempDir())
}

func withEachInstaller(t *testing.T, test func(t *testing.T, installer string)) {
	for _, installer := range []string{"pip", "uv"} {
		t.Run(installer, func(t *testing.T) {
			useInstaller(t, installer)
			test(t, installer)
		})
	}
}

func TestInstallPackage(t *testing.T) {
	const file = "native-1.0-py3-none-any.whl"
	wheels := folder(t, fstest.MapFS{file: wheel(t, "native", "Requires-Dist: absent @ file:///absent.whl\nRequires-Python: ==3.13.*\n")})
	withEachInstaller(t, func(t *testing.T, installer string) {
		var log bytes.Buffer
		target := filepath.Join(t.TempDir(), "new")
		require.NoError(t, pyenv.InstallPackage(t.Context(), filepath.Join(wheels, file), target, slog.New(slog.NewTextHandler(&log, nil))))
		used, err := os.ReadFile(filepath.Join(target, "native-1.0.dist-info", "INSTALLER"))
		require.NoError(t, err)
		require.Equal(t, installer, strings.TrimSpace(string(used)))
		require.FileExists(t, filepath.Join(target, "native.py"))
		require.Regexp(t, "installer: .*native", log.String())

		err = pyenv.InstallPackage(t.Context(), filepath.Join(wheels, "gone-1.0-py3-none-any.whl"), target, quiet())
		require.Error(t, err)
		require.Regexp(t, `(?s)ended with exit status \d+:\n.*gone-1.0`, err.Error())
	})
}

func TestInterpreter(t *testing.T) {
	// A stand-in for numpy keeps the test off the network. The tests of package python install the real one.
	files := fstest.MapFS{
		"requirements.txt":                  {Data: []byte("\ufeff--no-index\r\n-r lists/more.txt\r\n./own-1.0-py3-none-any.whl\r\n")},
		"lists/more.txt":                    {Data: []byte("--find-links ../wheels\n")},
		"own-1.0-py3-none-any.whl":          wheel(t, "own", "Requires-Dist: numpy\n"),
		"wheels/numpy-1.0-py3-none-any.whl": wheel(t, "numpy", ""),
	}
	withEachInstaller(t, func(t *testing.T, installer string) {
		python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Dir: folder(t, files)}, quiet())
		require.NoError(t, err)
		const script = "import own, numpy, importlib.metadata as m; print(own.name, numpy.name, m.distribution('own').read_text('INSTALLER'))"
		output, err := exec.Command(python, "-c", script).CombinedOutput()
		require.NoError(t, err, string(output))
		require.Equal(t, "own numpy "+installer, strings.TrimSpace(string(output)))

		var log bytes.Buffer
		shared, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Dir: folder(t, files)}, slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		require.Equal(t, python, shared)
		require.Empty(t, log.String())

		t.Setenv("PIP_NO_INDEX", "1")
		_, err = pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"./gone-1.0-py3-none-any.whl"}}, quiet())
		require.ErrorContains(t, err, "gone-1.0")
		require.ErrorContains(t, err, "set JETINFER_PYTHON")
	})
}

func TestOwnInterpreterIsUsedAsItIs(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Symlink("/bin/sh", "python"))
	t.Setenv("JETINFER_PYTHON", "./python")
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"not a requirement"}}, quiet())
	require.NoError(t, err)
	want, err := filepath.Abs("python")
	require.NoError(t, err)
	require.Equal(t, want, python)

	t.Setenv("JETINFER_PYTHON", "./absent")
	_, err = pyenv.Interpreter(t.Context(), pyenv.Requirements{}, quiet())
	require.ErrorContains(t, err, "JETINFER_PYTHON must name a Python interpreter")
}

func TestErrorsSayWhatToInstall(t *testing.T) {
	pyenv.ClearSettings(t)
	t.Setenv("PATH", t.TempDir())
	t.Setenv("JETINFER_PYTHON", "")
	_, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{}, quiet())
	require.ErrorContains(t, err, "needs Python 3.10 or newer, but none was found")
	require.ErrorContains(t, pyenv.InstallPackage(t.Context(), "uv", t.TempDir(), quiet()), "neither uv nor a Python with pip")
}
