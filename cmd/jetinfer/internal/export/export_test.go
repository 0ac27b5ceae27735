package export

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

// operation is a model that loads with nothing installed.
const operation = "op: classify\nwith: {labels: [a, b]}\n"

// write exports a folder of files, with a small program in jetinfer's place.
func write(t *testing.T, files map[string]string) (to string, err error) {
	if runtime.GOOS != "linux" {
		t.Skip("an export needs Linux")
	}
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, writeFile(filepath.Join(dir, name), []byte(content)))
	}
	to = filepath.Join(t.TempDir(), "context")
	_, err = Write(t.Context(), Models{Dir: dir, Runtimes: preprocess.Runtimes(), Log: slog.New(slog.DiscardHandler)}, "/bin/true", to)
	if err != nil {
		left, _ := os.ReadDir(filepath.Dir(to))
		require.Empty(t, left)
	}
	return to, err
}

func TestContextHasOnlyWhatAPushReads(t *testing.T) {
	to, err := write(t, map[string]string{
		"a/model.yaml": "\ufeff" + strings.ReplaceAll(operation+"system_packages: [libgl1=1.6.0-1, ffmpeg]", "\n", "\r\n"), "a/2/notes.txt": "",
		"a/.env": "x", "a/keys.txt": "x", "a/.jetinferignore": "keys.txt", "b/model.yaml": operation + "system_packages: ffmpeg", "unrelated.txt": "x",
	})
	require.NoError(t, err)
	files, _ := filepath.Glob(filepath.Join(to, "models", "*", "*"))
	require.Equal(t, []string{to + "/models/a/2", to + "/models/a/model.yaml", to + "/models/b/model.yaml"}, files)
	require.FileExists(t, to+"/models/a/2/notes.txt")
	dockerfile, err := os.ReadFile(filepath.Join(to, "Dockerfile"))
	require.NoError(t, err)
	require.Contains(t, string(dockerfile), " -- 'ffmpeg' 'libgl1=1.6.0-1' \\\n")
	require.NoError(t, Preload(t.Context(), Models{Dir: to + "/models", Runtimes: preprocess.Runtimes(), Log: slog.New(slog.DiscardHandler)}))
	require.ErrorContains(t, checkTarget(to+"/models", to), "is in the way")
	require.ErrorContains(t, checkTarget(to+"/models", to+"/models/a/image"), "is inside")
}

func TestAnyUserMayRunTheProgramWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	to, err := write(t, map[string]string{"a/model.yaml": operation})
	require.NoError(t, err)
	info, err := os.Stat(filepath.Join(to, binaryFile))
	require.NoError(t, err)
	require.EqualValues(t, 0o755, info.Mode().Perm())
}

func TestContextKeepsATritonRepositoryAsItIs(t *testing.T) {
	const config = `platform: "ensemble" input [{name: "x" data_type: TYPE_FP32 dims: [-1, 2]}] output [{name: "y" data_type: TYPE_STRING dims: [-1]}]
		ensemble_scheduling {step [{model_name: "a" model_version: -1 input_map {key: "scores" value: "x"} output_map {key: "label" value: "y"}}]}`
	to, err := write(t, map[string]string{"a/model.yaml": operation, "chain/config.pbtxt": config, "chain/3/.keep": ""})
	require.NoError(t, err)
	require.FileExists(t, to+"/models/chain/config.pbtxt")
	require.DirExists(t, to+"/models/chain/3")
}

func TestSystemPackagesAreOnlyNames(t *testing.T) {
	for _, name := range []string{`"git curl"`, `"a'; b"`, `"git\nRUN x"`, `"git\n"`, `"$HOME"`, `"--force-yes"`, `"tini-"`, `"./x.deb"`, `""`} {
		_, err := write(t, map[string]string{"a/model.yaml": operation + "system_packages: [" + name + "]"})
		require.ErrorContains(t, err, "model.yaml:3: system_packages", name)
	}
}

func TestSecretsAreRefusedAndNotRepeated(t *testing.T) {
	const secret = "0123456789abcdefghijklmnopqrstuvwxyz"
	t.Setenv("STORE_TOKEN", "only the variable says so")
	for name, line := range map[string]string{
		"requirements.txt": "--extra-index-url https://me:" + secret + "@example.com/simple",
		"more.txt":         "git+https://" + secret + "@example.com/a.git",
		"signed.txt":       "https://example.com/a.whl?X-Amz-Signature=" + secret,
		"a.py":             `login("ghp_` + secret + `")`,
		"b.py":             `key = "only the variable says so"`,
		"c.yaml":           "api_key: " + secret,
		"d.yaml":           "Authorization: Bearer " + secret,
		"key.pem":          "-----BEGIN RSA PRIVATE" + " KEY-----",
	} {
		_, err := write(t, map[string]string{"a/model.yaml": operation, "a/" + name: "# first\n" + line})
		require.ErrorContains(t, err, "/a/"+name+":2 has ")
		require.NotContains(t, err.Error(), secret)
		require.NotContains(t, err.Error(), "says so")
	}
	for _, text := range []string{
		"https://me:${TOKEN}@example.com", "postgres://user:password@host", "Authorization: Bearer ${KEY}", "api_key: ${KEY}",
		"pad_token: end_of_text", "git+ssh://git@example.com:22/a.git@v1", "https://example.com:8443/a@b",
	} {
		what, _ := findSecret(text, true)
		require.Empty(t, what, text)
	}
}

// oneFile answers every source with the same local file.
type oneFile struct{ path, etag string }

func (o *oneFile) Resolve(_ context.Context, source string, _ []string) ([]spec.HubFile, error) {
	return []spec.HubFile{{Path: "w.bin", URL: spec.PublicSource(source), ETag: o.etag, Size: 2}}, nil
}

func (o *oneFile) Fetch(context.Context, spec.HubFile) (string, error) { return o.path, nil }

func TestBundleAnswersForAPrivateSource(t *testing.T) {
	const public = "https://example.invalid/w.bin"
	server, bundle := &oneFile{filepath.Join(t.TempDir(), "w"), strings.Repeat("a", 64)}, t.TempDir()
	require.NoError(t, writeFile(server.path, []byte("42")))
	read := func(from modeldir.Hub, source string) string {
		files, err := from.Resolve(t.Context(), source, nil)
		require.NoError(t, err)
		path, err := from.Fetch(t.Context(), files[0])
		require.NoError(t, err)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(content)
	}
	noted := newSources(server)
	read(noted, public+"?id=1")
	require.ErrorContains(t, noted.write(bundle), "cannot take the secret out")
	require.Equal(t, "source: "+public, noted.withoutSecrets("source: "+public+"?id=1"))
	require.NoError(t, noted.write(bundle))

	t.Setenv(cache.BundleVariable, bundle)
	offline := hub.NewOfflineClient(slog.New(slog.DiscardHandler))
	require.Equal(t, "42", read(offline, public))
	_, err := offline.Resolve(t.Context(), public+"?id=2", nil)
	require.Error(t, err, "another query may be another file")

	server.etag = strings.Repeat("b", 64)
	_, err = noted.Resolve(t.Context(), public+"?id=2", nil)
	require.ErrorContains(t, err, "two different contents")
}
