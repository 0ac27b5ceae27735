//go:build full

package access

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestInstalling works from the last commit, and fetches ONNX Runtime anew for each way of installing.
func TestInstalling(t *testing.T) {
	t.Parallel()
	dir := publicDir(t)
	shell := func(t *testing.T, script string) string {
		cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script, "bash", mesh.Path())
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	shell(t, `git clone -q "$1" clone; git clone -q clone "another clone"`)
	commit := strings.TrimSpace(shell(t, `git -C clone rev-parse HEAD`))

	t.Run("archive", func(t *testing.T) {
		shell(t, `clone/scripts/dist first; (umask 077; JETINFER_VERSION=7 "another clone/scripts/dist" second); diff -r first second`)
		shell(t, `cd first; sha256sum -c jetinfer-*.sha256; mkdir ../unpacked; tar -xzf jetinfer-*.tar.gz -C ../unpacked --strip-components 1`)
		for _, name := range []string{"README.md", "docs/start/quickstart.md", "completions/jetinfer.bash", "examples/cascade/mlp/model.onnx"} {
			require.FileExists(t, filepath.Join(dir, "unpacked", name))
		}
		serveDigitsAsNewcomer(t, filepath.Join(dir, "unpacked", "jetinfer"), commit)
	})
	t.Run("wheel", func(t *testing.T) {
		shell(t, `python3 -m venv fresh; fresh/bin/pip install -q first/jetinfer-*.whl; fresh/bin/python -c 'import jetinfer'`)
		serveDigitsAsNewcomer(t, filepath.Join(dir, "fresh", "bin", "jetinfer"), commit)
	})
	t.Run("go install", func(t *testing.T) {
		shell(t, `GOBIN=$PWD/gobin go -C clone install -buildvcs=auto ./cmd/jetinfer; rm -rf clone`)
		serveDigitsAsNewcomer(t, filepath.Join(dir, "gobin", "jetinfer"), commit)
	})
}

// publicDir is a new folder that any user can enter.
func publicDir(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func serveDigitsAsNewcomer(t *testing.T, binary, commit string) {
	home := publicDir(t)
	env := []string{"HOME=" + home, "JETINFER_HTTP=127.0.0.1:0", "JETINFER_GRPC=127.0.0.1:0", "JETINFER_LISTEN=127.0.0.1:0"}
	reachesPackages := regexp.MustCompile(`(?i)^(PATH|PIP_\w+|UV_\w*INDEX\w*|SSL_\w+|\w+_PROXY)=`)
	for _, variable := range os.Environ() {
		if reachesPackages.MatchString(variable) {
			env = append(env, variable)
		}
	}
	attributes := &syscall.SysProcAttr{}
	if os.Getuid() == 0 {
		require.NoError(t, os.Chown(home, nobody, nobody))
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = home, env, attributes
		return cmd
	}
	run := func(args ...string) string {
		output, err := command(args...).CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	require.Contains(t, run("version"), commit+"\n")
	run("init", "--example", "digits")

	withoutPython := command("up", "digits")
	withoutPython.Env = append(withoutPython.Environ(), "PATH=")
	serve := func(up *exec.Cmd) (output string, stop func()) {
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		require.NoError(t, err)
		defer log.Close()
		up.Stdout, up.Stderr = log, log
		require.NoError(t, up.Start())
		mesh.Until(t, "up is ready", func() bool {
			content, _ := os.ReadFile(log.Name())
			output = string(content)
			return strings.Contains(output, "jetinfer is ready") || strings.Contains(output, "\njetinfer: ")
		})
		return output, func() { _ = up.Process.Signal(syscall.SIGTERM); _ = up.Wait() }
	}
	output, stop := serve(withoutPython)
	stop()
	require.Contains(t, output, "apt install python3-pip")

	output, stop = serve(command("up", "digits"))
	defer stop()
	require.NotContains(t, output, "Not serving")
	broker := regexp.MustCompile(`NATS +(\S+)\n`).FindStringSubmatch(output)
	require.NotNil(t, broker, output)
	require.Equal(t, "7", run("infer", "digits", "image=@digits/samples/7.png", "--output", "digit", "--nats", broker[1]))
	require.Regexp(t, `ok +onnxruntime .* from `+regexp.QuoteMeta(home), run("doctor", "--nats", broker[1]))
}
