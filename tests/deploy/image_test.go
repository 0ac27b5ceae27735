//go:build deploy

package deploy

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func inDockerfile(t *testing.T, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(read(t, deployed("docker/Dockerfile")))
	require.NotNil(t, match, "the Dockerfile has no %s", pattern)
	return match[1]
}

func imageVariable(t *testing.T, name string) string { return inDockerfile(t, ` `+name+`=(\S+)`) }

// imageCopy says where the image has a folder of the repository.
func imageCopy(t *testing.T, source string) string { return inDockerfile(t, `COPY `+source+` (\S+)`) }

func TestImageHasTheVersionsThatJetinferWouldInstall(t *testing.T) {
	t.Parallel()
	require.Equal(t, "onnxruntime=="+onnx.RuntimeVersion+"\n", read(t, deployed("docker/cpu.txt")))
	cuda := regexp.MustCompile(`nvidia-[\w-]+==[\d.]+`).FindAllString(mesh.Read(t, "shared/runtime/onnx/cuda.go"), -1)
	require.ElementsMatch(t, append(cuda, "onnxruntime-gpu=="+onnx.RuntimeVersion), strings.Fields(read(t, deployed("docker/cuda.txt"))))
	require.Contains(t, mesh.Read(t, "go.mod"), "\ngo "+inDockerfile(t, `GO_VERSION=(\S+)`))
}

func TestImageContextHasEveryPackageOfTheBinary(t *testing.T) {
	t.Parallel()
	const module = "github.com/jetinfer/jetinfer/"
	allowed := strings.Fields(mesh.Read(t, ".dockerignore"))
	for name := range strings.FieldsSeq(run(t, "go", "list", "-C", mesh.Path(), "-deps", "./cmd/jetinfer")) {
		if path, own := strings.CutPrefix(name, module); own {
			folder, _, _ := strings.Cut(path, "/")
			require.Contains(t, allowed, "!"+folder)
		}
	}
}

func TestImageLibrariesServeONNX(t *testing.T) {
	t.Parallel()
	libraries, cache := t.TempDir(), t.TempDir()
	run(t, deployed("docker/install-libraries"), deployed("docker/cpu.txt"), libraries)
	library, inside := strings.CutPrefix(imageVariable(t, "JETINFER_ONNXRUNTIME"), inDockerfile(t, `cpu\.txt (/opt\S+)`))
	require.True(t, inside)
	m := mesh.New(t)
	m.Push("examples/digits/mlp")
	m.Start("JETINFER_ONNXRUNTIME="+libraries+library, "JETINFER_CACHE="+cache, "model").Await(`msg=serving`)
	require.NoDirExists(t, filepath.Join(cache, "onnxruntime"))
}
