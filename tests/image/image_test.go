//go:build deploy

package image

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// toolsModel uses what torch.compile and a git+https requirement do.
const toolsModel = `import ctypes, os, subprocess, tempfile
import inflection

class Model:
    def predict(self, word: str) -> str:
        library = tempfile.mkdtemp() + "/answer.so"
        source = '#include <vector>\nextern "C" int answer() { return std::vector<int>(42).size(); }'
        subprocess.run(["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library], input=source, text=True, check=True)
        subprocess.run(["git", "--version"], check=True)
        return f"{inflection.pluralize(word)} {ctypes.CDLL(library).answer()} {os.getuid()}"
`

func TestImageServesAsItsUser(t *testing.T) {
	image, err := newBuild(t, mesh.Path("deploy/docker/Dockerfile"), repositoryContext(t)).stage("cpu")
	require.NoError(t, err)

	t.Run("digits with no network", func(t *testing.T) {
		offline := image
		offline.offline = true
		c := start(t, offline, "up", "/usr/share/jetinfer/digits")
		require.Regexp(t, `digit\W+7`, c.infer(c.awaitReady(), "digits", "image=@examples/digits/samples/7.png"))
		c.stop()
	})

	t.Run("a Python model", func(t *testing.T) {
		models := mesh.Folder(t, map[string]string{"tools/model.py": toolsModel, "tools/requirements.txt": "inflection==0.5.1\n"})
		require.NoError(t, os.Chmod(models, 0o755))
		online := image
		online.root = image.connected()
		online.mounts = append(slices.Clip(online.mounts), []string{"--bind", "-r", models, "/models"})
		const anyPort = "127.0.0.1:0"
		c := start(t, online, "up", "/models", "--listen", anyPort, "--http", anyPort, "--grpc", anyPort)
		require.Contains(t, c.infer(c.awaitReady(), "tools", "word=mouse"), "mice 42 10001")
		c.stop()
	})
}

func TestCUDAImageLacksOnlyTheDriver(t *testing.T) {
	image, err := newBuild(t, mesh.Path("deploy/docker/Dockerfile"), repositoryContext(t)).stage("cuda")
	require.NoError(t, err)
	image.offline = true
	libraries := run(t, image.command(t, filepath.Join(t.TempDir(), "layer"), image.inside("ldd", "/opt/onnxruntime/libonnxruntime_providers_cuda.so")))
	require.Contains(t, libraries, "=> /opt/onnxruntime/libcublas")
	for _, missing := range regexp.MustCompile(`(\S+) => not found`).FindAllStringSubmatch(libraries, -1) {
		require.Equal(t, "libcuda.so.1", missing[1])
	}
	c := start(t, image, "up", "/usr/share/jetinfer/digits")
	require.Regexp(t, `digit\W+7`, c.infer(c.awaitReady(), "digits", "image=@examples/digits/samples/7.png"))
	c.stop()
}
