//go:build deploy

// Package deploy checks the files in deploy/ without a container engine or a cluster. docs/operate/deploy.md lists the tools that it needs.
package deploy

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) { os.Exit(mesh.Main(m)) }

// deployed gives the path of something in deploy/. Looking at its files makes `go test` forget a cached result when they change.
func deployed(path string) string {
	path = mesh.Path("deploy", path)
	_ = filepath.Walk(path, func(string, fs.FileInfo, error) error { return nil })
	return path
}

// tool keeps a program away from the cluster and the container engine of whoever runs the tests.
func tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := mesh.Tie(t, exec.CommandContext(t.Context(), name, args...))
	require.NoError(t, cmd.Err, "docs/operate/deploy.md says how to install it")
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+filepath.Join(cmd.Dir, "none"), "DOCKER_HOST=unix://"+filepath.Join(cmd.Dir, "none"))
	return cmd
}

// run requires a program to succeed, and returns its standard output.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := tool(t, name, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s %s\n%s%s", name, strings.Join(args, " "), output, &stderr)
	return string(output)
}

// serve runs a program until the test ends.
func serve(t *testing.T, name string, args ...string) {
	t.Helper()
	var output bytes.Buffer
	cmd := tool(t, name, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the last output of %s:\n%s", name, output.Bytes()[max(0, output.Len()-4000):])
		}
	})
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

// file writes a temporary file and returns its path.
func file(t *testing.T, name, content string) string {
	return filepath.Join(mesh.Folder(t, map[string]string{name: content}), name)
}

func parseYAML(t *testing.T, text string) gjson.Result {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err, text)
	return gjson.ParseBytes(converted)
}

func texts(list gjson.Result) (all []string) {
	for _, item := range list.Array() {
		all = append(all, item.String())
	}
	return all
}
