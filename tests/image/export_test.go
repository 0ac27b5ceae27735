//go:build deploy

package image

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// wordsModel needs shared code, a package, a system package and the file of a private source.
const wordsModel = `import os, subprocess
import inflection
from common import joined

class Model:
    def load(self, context):
        self.greeting = open(os.path.join(context.dir, "greeting.txt")).read()

    def predict(self, word: str) -> str:
        product = subprocess.run(["bc"], input="6 * 7\n", text=True, capture_output=True, check=True).stdout.strip()
        return joined(self.greeting, inflection.pluralize(word), inflection.__version__, product, os.getuid())
`

// export returns a new context.
func export(t *testing.T, variables []string, args ...string) string {
	context := filepath.Join(t.TempDir(), "context")
	cmd := exec.Command(mesh.Binary(), slices.Concat([]string{"export", "--to", context}, args)...)
	cmd.Env = append(os.Environ(), variables...)
	run(t, cmd)
	return context
}

func exported(t *testing.T, context string) *build {
	return newBuild(t, filepath.Join(context, "Dockerfile"), context)
}

func startOffline(t *testing.T, image stage) *container {
	image.offline, image.env = true, append(slices.Clip(image.env), "JETINFER_INSECURE=true")
	return start(t, image)
}

func TestExportStartsWithNoNetwork(t *testing.T) {
	const secret = "kept-out-0123456789"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != secret {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "hello")
	}))
	defer server.Close()
	// Go adds a folder of certificates to the system's file of them.
	authorities := mesh.Folder(t, map[string]string{"server.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))})
	models := mesh.Folder(t, map[string]string{
		"common.py":              "def joined(*parts):\n    return ' '.join(map(str, parts))\n",
		"words/model.py":         wordsModel,
		"words/requirements.txt": "inflection\n",
		"words/.env":             "PASSWORD=" + secret,
		"words/model.yaml":       fmt.Sprintf("python: '3.11'\nsystem_packages: [bc]\nsource: https://me:%s@%s/greeting.txt\n", secret, server.Listener.Addr()),
	})
	require.NoError(t, os.CopyFS(models, os.DirFS(mesh.Path("examples/digits"))))
	context := export(t, []string{"SSL_CERT_DIR=" + authorities + ":/etc/ssl/certs"}, models)
	server.Close()

	// The build must follow the lock, and not take the newest release.
	locks, _ := filepath.Glob(filepath.Join(context, "bundle", "locks", "*"))
	for _, path := range locks {
		lock, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, regexp.MustCompile(`inflection==.*`).ReplaceAll(lock, []byte("inflection==0.4.0")), 0o644))
	}
	b := exported(t, context)
	variables := filepath.Join(mesh.Folder(t, map[string]string{"variables": "UV_INDEX_PRIVATE_PASSWORD=" + secret}), "variables")
	require.NoError(t, os.Chown(variables, 10001, 0))
	b.secrets = map[string]string{"variables": variables}
	image, err := b.stage("")
	require.NoError(t, err)

	own := slices.DeleteFunc(slices.Clone(image.layers), func(layer string) bool { return filepath.Dir(layer) == kept() })
	found, err := exec.Command("grep", slices.Concat([]string{"-rlF", "--devices=skip", secret, context}, own)...).CombinedOutput()
	require.EqualError(t, err, "exit status 1", "%s", found)

	c := startOffline(t, image)
	url := c.awaitReady()
	require.Regexp(t, `digit\W+7`, c.infer(url, "digits", "image=@examples/digits/samples/7.png"))
	require.Contains(t, c.infer(url, "words", "word=mouse"), "hello mice 0.4.0 42 10001")
	c.stop()
}

func TestExportOfAModelThatNeedsANetworkFailsTheBuild(t *testing.T) {
	models := mesh.Folder(t, map[string]string{"needy/model.py": `class Model:
    def load(self, context):
        if len(open("/proc/net/route").readlines()) < 2:
            raise OSError("no route to the feature store")

    def predict(self, word: str) -> str:
        return word
`})
	_, err := exported(t, export(t, nil, models)).stage("")
	require.ErrorContains(t, err, "--network=none")
	require.ErrorContains(t, err, `loading model "needy" version 1`)
	require.ErrorContains(t, err, "no route to the feature store")
}

func TestExportOfHubAndSavedModels(t *testing.T) {
	models := mesh.Folder(t, map[string]string{"embedder/model.yaml": "source: hf://Xenova/all-MiniLM-L6-v2\nruntime: transformers\npooling: mean\n"})
	require.NoError(t, os.CopyFS(models, os.DirFS(mesh.Path("examples/iris"))))
	image, err := exported(t, export(t, nil, models)).stage("")
	require.NoError(t, err)
	c := startOffline(t, image)
	url := c.awaitReady()
	require.Contains(t, c.infer(url, "classifier", "x=[5.1,3.5,1.4,0.2]"), `"prediction":0`)
	require.Len(t, gjson.Get(c.infer(url, "embedder", "text=hello"), "outputs.embedding").Array(), 384)
	c.stop()
}

func TestExportOfAnEngine(t *testing.T) {
	weights := os.Getenv("JETINFER_TEST_GGUF")
	if weights == "" {
		t.Skip("set JETINFER_TEST_GGUF to a small chat model's file")
	}
	models := mesh.Folder(t, map[string]string{"chat/model.yaml": "engine: llama.cpp\n"})
	require.NoError(t, os.Symlink(weights, filepath.Join(models, "chat", "chat.gguf")))
	image, err := exported(t, export(t, nil, "--follow-links", models)).stage("")
	require.NoError(t, err)
	c := startOffline(t, image)
	require.Contains(t, c.infer(c.awaitReady(), "chat", "--no-stream", "prompt=The capital of France is", "max_tokens=4", "temperature=0"), "Paris")
	c.stop()
}
