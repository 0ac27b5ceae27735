package pyenv_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// packages returns wheels by their file names. Each is "name version", and may go on with a line of metadata.
func packages(t *testing.T, specs ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, spec := range specs {
		parts := append(strings.SplitN(spec, " ", 3), "")
		files[parts[0]+"-"+parts[1]+"-py3-none-any.whl"] = release(t, parts[0], parts[1], parts[2]+"\n", nil)
	}
	return files
}

// serveIndex returns the URL of an index of the wheels.
func serveIndex(t *testing.T, wheels fstest.MapFS) string {
	mux := http.NewServeMux()
	mux.Handle("/files/", http.StripPrefix("/files/", http.FileServerFS(wheels)))
	mux.HandleFunc("/simple/{name}/", func(w http.ResponseWriter, r *http.Request) {
		files, _ := wheels.Glob(r.PathValue("name") + "-*")
		if len(files) == 0 {
			http.NotFound(w, r)
		}
		w.Header().Set("Content-Type", "text/html")
		for _, file := range files {
			fmt.Fprintf(w, "<a href=\"/files/%s#sha256=%x\">%[1]s</a>\n", file, sha256.Sum256(wheels[file].Data))
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/simple"
}

func texts(files map[string]string) fstest.MapFS {
	all := fstest.MapFS{}
	for name, text := range files {
		all[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return all
}

// build returns an environment's Python, and its packages as "a-1.0 b-2.0" without those that come with Python.
func build(t *testing.T, requirements pyenv.Requirements) (python, installed string) {
	t.Helper()
	python, err := pyenv.Interpreter(t.Context(), requirements, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	infos, err := filepath.Glob(filepath.Join(python, "../../lib/*/site-packages/*.dist-info"))
	require.NoError(t, err)
	var names []string
	for _, info := range infos {
		if name := filepath.Base(info); !strings.HasPrefix(name, "pip-") && !strings.HasPrefix(name, "setuptools-") {
			names = append(names, strings.TrimSuffix(name, ".dist-info"))
		}
	}
	return python, strings.Join(names, " ")
}

// requireInstaller fails if an environment's numpy was installed by the other one, as it is after uv has failed.
func requireInstaller(t *testing.T, want, python string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(python, "../../lib/*/site-packages/numpy-*/INSTALLER"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	used, err := os.ReadFile(files[0])
	require.NoError(t, err)
	require.Equal(t, want, strings.TrimSpace(string(used)))
}

func TestBothInstallersFollowEverySetting(t *testing.T) {
	main := serveIndex(t, packages(t, "numpy 1.0", "numpy 2.0", "both 2.0", "early 1.0 Requires-Dist: beta>=2.0b1", "beta 1.0", "beta 2.0b1"))
	extra := serveIndex(t, packages(t, "both 1.0", "private 1.0"))
	withEachInstaller(t, func(t *testing.T, installer string) {
		// The index is in uv's variable, and the extra one in pip's file, whose choice of a target must not count.
		t.Setenv("UV_DEFAULT_INDEX", main)
		t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
		conf := "[global]\nindex-url = " + extra + "\ntarget = " + t.TempDir() + "\n[install]\nextra_index_url =\n  " + extra + "\n"
		t.Setenv("PIP_CONFIG_FILE", filepath.Join(folder(t, texts(map[string]string{"pip.conf": conf})), "pip.conf"))
		dir := folder(t, texts(map[string]string{
			"requirements.txt": "both\n-c pins.txt\n", "pins.txt": "numpy<2\n", "local.py": "",
			"pyproject.toml": "[project]\nname = 'm'\ndependencies = ['Both==1.0', 'private']\n",
		}))
		python, installed := build(t, pyenv.Requirements{Dir: dir, Packages: []string{"early"}, Defaults: []string{"both==1.0"}})
		require.Equal(t, "beta-2.0b1 both-2.0 early-1.0 numpy-1.0 private-1.0", installed)
		requireInstaller(t, installer, python)

		compiled := func() []string {
			files, err := filepath.Glob(filepath.Join(python, "../../lib/*/site-packages/__pycache__/[a-z]*"))
			require.NoError(t, err)
			return files
		}
		require.Empty(t, compiled())
		cmd := exec.Command(python, "-c", "import both, local, pip")
		cmd.Dir = dir
		require.NoError(t, cmd.Run())
		require.Len(t, compiled(), 1, "what is imported is compiled once")
		require.NoDirExists(t, filepath.Join(dir, "__pycache__"))
	})
}

func TestAnOfflineListWithHashesHoldsForWhatIsAdded(t *testing.T) {
	files := fstest.MapFS{}
	for name, file := range packages(t, "own 1.0", "numpy 1.0", "added 1.0") {
		files["my wheels/"+name] = file
	}
	hash := sha256.Sum256(files["my wheels/own-1.0-py3-none-any.whl"].Data)
	files["requirements.txt"] = &fstest.MapFile{Data: fmt.Appendf(nil, "--no-index -f 'my wheels'\nown==1.0 \\\n --hash=sha256:%x\n", hash)}
	index := serveIndex(t, packages(t, "numpy 2.0", "added 2.0"))
	withEachInstaller(t, func(t *testing.T, installer string) {
		t.Setenv("PIP_INDEX_URL", index)
		python, installed := build(t, pyenv.Requirements{Dir: folder(t, files), Packages: []string{"added"}})
		require.Equal(t, "added-1.0 numpy-1.0 own-1.0", installed)
		requireInstaller(t, installer, python)
	})
}

func TestAListsSourcesHoldWhereItIsNotInstalled(t *testing.T) {
	useInstaller(t, "uv")
	t.Setenv("PIP_INDEX_URL", serveIndex(t, packages(t, "numpy 2.0", "added 2.0")))
	offline := func(name, text string) string {
		files := texts(map[string]string{name: text})
		for name, file := range packages(t, "own 1.0", "numpy 1.0", "added 1.0") {
			files["wheels/"+name] = file
		}
		return folder(t, files)
	}
	dir := offline("requirements.txt", "--no-index\n--find-links wheels\nown\n")
	project := offline("pyproject.toml", "[project]\nname = 'm'\nversion = '1'\ndependencies = ['own']\n[tool.uv]\nno-index = true\nfind-links = ['wheels']\n")
	for _, dir := range []string{dir, project} {
		_, installed := build(t, pyenv.Requirements{Dir: dir, SourcesOnly: true, Packages: []string{"added"}})
		require.Equal(t, "added-1.0 numpy-1.0", installed)
	}
	including := folder(t, texts(map[string]string{"requirements.txt": "-r " + filepath.Join(dir, "requirements.txt")}))
	_, installed := build(t, pyenv.Requirements{Dir: including, Packages: []string{"added"}})
	require.Equal(t, "added-1.0 numpy-1.0 own-1.0", installed, "a list elsewhere on the host")
}

func TestNumpyGivesWayToTheModelsPackages(t *testing.T) {
	useInstaller(t, "uv")
	t.Setenv("PIP_INDEX_URL", serveIndex(t, packages(t, "numpy 1.0", "numpy 2.0",
		"outer 1.0 Requires-Dist: inner", "inner 1.0", "inner 2.0 Requires-Dist: numpy<2")))
	_, installed := build(t, pyenv.Requirements{Packages: []string{"outer"}})
	require.Equal(t, "inner-2.0 numpy-1.0 outer-1.0", installed)
}

func TestPipTriesWhatUVRefuses(t *testing.T) {
	direct := strings.TrimSuffix(serveIndex(t, packages(t, "inner 1.0")), "simple") + "files/inner-1.0-py3-none-any.whl"
	index := serveIndex(t, packages(t, "numpy 1.0", "outer 1.0 Requires-Dist: numpy\nRequires-Dist: inner @ "+direct))
	useInstaller(t, "uv")
	t.Setenv("PIP_INDEX_URL", index)
	_, installed := build(t, pyenv.Requirements{Packages: []string{"outer"}})
	require.Equal(t, "inner-1.0 numpy-1.0 outer-1.0", installed)
}

func TestUVProjectNeedsNoUVOnPath(t *testing.T) {
	uv := testUV(t)
	wheels := packages(t, "numpy 1.0", "locked 1.0", "locked 2.0", "private 9.0", "tool 1.0")
	name := "uv-" + uvVersion
	wheels[name+"-py3-none-any.whl"] = release(t, "uv", uvVersion, "", map[string]string{name + ".data/scripts/uv": "#!/bin/sh\nexec '" + uv + "' \"$@\"\n"})
	files := packages(t, "own 1.0")
	files["pyproject.toml"] = &fstest.MapFile{Data: []byte(`[project]
name = "m"
version = "1"
dependencies = ["locked", "private", "own"]
[dependency-groups]
dev = ["tool"]
[tool.uv.sources]
private = { index = "corp" }
own = { path = "own-1.0-py3-none-any.whl" }
[[tool.uv.index]]
name = "corp"
explicit = true
url = "` + serveIndex(t, packages(t, "private 1.0")) + `"
`)}
	dir := folder(t, files)
	useInstaller(t, "pip")
	lock := exec.Command(uv, "lock", "--python", "python3", "--default-index", serveIndex(t, packages(t, "locked 1.0", "tool 1.0")))
	lock.Dir = dir
	output, err := lock.CombinedOutput()
	require.NoError(t, err, string(output))

	// This host has a mirror that the lock does not know, with a later release.
	t.Setenv("PIP_INDEX_URL", serveIndex(t, wheels))
	_, installed := build(t, pyenv.Requirements{Dir: dir})
	require.Equal(t, "locked-1.0 numpy-1.0 own-1.0 private-1.0", installed)
}

func TestCPUTorch(t *testing.T) {
	uv := testUV(t)
	useInstaller(t, "uv")
	index := serveIndex(t, packages(t, "numpy 1.0", "torch 1.0", "torch 2.0", "torch 2.0+cpu", "torch 2.0+cu130"))
	// This uv stands in for the default index with ours, and for PyTorch's with a failure.
	asked := filepath.Join(t.TempDir(), "asked")
	script := fmt.Sprintf("#!/bin/sh\n[ \"$UV_TORCH_BACKEND\" ] && echo $UV_TORCH_BACKEND >'%s' && exit 1\nUV_DEFAULT_INDEX=%s exec '%s' \"$@\"\n", asked, index, uv)
	wrapper := filepath.Join(os.Getenv("PATH"), "uv")
	require.NoError(t, os.Remove(wrapper))
	require.NoError(t, os.WriteFile(wrapper, []byte(script), 0o755))
	torch := func(pin string) string {
		_, installed := build(t, pyenv.Requirements{Packages: []string{pin}, CPUTorch: true})
		return strings.TrimPrefix(installed, "numpy-1.0 ")
	}
	linux := runtime.GOOS == "linux"

	t.Setenv("PIP_INDEX_URL", index)
	require.Equal(t, linux, torch("torch==2.0") == "torch-2.0+cpu")
	require.Equal(t, "torch-1.0", torch("torch==1.0"))
	require.NoFileExists(t, asked, "a user with an index is sent nowhere else")

	t.Setenv("PIP_INDEX_URL", "")
	require.Equal(t, "torch-1.0", torch("torch<2"))
	backend, _ := os.ReadFile(asked)
	require.Equal(t, linux, string(backend) == "cpu\n")
}

// pretend puts a program on PATH that is the real Python, but describes itself as another version.
// Its environments have a pip that refuses to install, with these words.
func pretend(t *testing.T, name, version, refusal string) {
	bin := os.Getenv("PATH")
	python, err := filepath.EvalSymlinks(filepath.Join(bin, "python3"))
	require.NoError(t, err)
	require.NoError(t, os.Rename(filepath.Join(bin, "python3"), filepath.Join(bin, "python3.50")))
	script := fmt.Sprintf(`#!/bin/sh
case "$3" in
*venv.create*) /bin/mkdir -p "$4/bin" "$4/site/pip"; /bin/cp "$0" "$4/bin/python"; echo "$4/site" ;;
install) echo '%s'; exit 1 ;;
*) echo '{"path": "%s", "build": "%s", "version": [%s]}' ;;
esac
`, refusal, filepath.Join(bin, name), python, strings.ReplaceAll(version, ".", ","))
	require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755))
}

func TestAnotherPythonIsTried(t *testing.T) {
	useInstaller(t, "pip")
	t.Setenv("PIP_INDEX_URL", serveIndex(t, packages(t, "numpy 1.0")))
	pretend(t, "python3", "3.40.1", "ERROR: No matching distribution found for numpy")
	python, installed := build(t, pyenv.Requirements{})
	require.Equal(t, "numpy-1.0", installed)

	var log strings.Builder
	again, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{}, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)
	require.Equal(t, python, again)
	require.Empty(t, log.String(), "the first choice is not tried again")

	for _, requirements := range []pyenv.Requirements{{Python: "<3.40"}, {PreferPython: "<3.40"}} {
		chosen, _ := build(t, requirements)
		require.Equal(t, python, chosen)
	}
	_, err = pyenv.Interpreter(t.Context(), pyenv.Requirements{Python: "3.40"}, quiet())
	require.ErrorContains(t, err, "No matching distribution", "a chosen version is kept to")
	_, err = pyenv.Interpreter(t.Context(), pyenv.Requirements{Python: "3.41"}, quiet())
	require.Error(t, err)
	require.Regexp(t, `needs Python 3.41 .* has only 3.\d+.\d+, 3.40.1; .*uv python install 3.41`, err.Error())
}

func TestAMissingPythonIsNamed(t *testing.T) {
	index := serveIndex(t, packages(t, "numpy 1.0", "future 1.0 Requires-Python: >=3.60"))
	withEachInstaller(t, func(t *testing.T, _ string) {
		t.Setenv("PIP_INDEX_URL", index)
		_, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"future==1.0"}}, quiet())
		require.ErrorContains(t, err, "need Python >=3.60, which this host lacks; install it with `uv python install 3.60`")
	})
}
