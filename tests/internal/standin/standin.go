// Package standin builds a stand-in for a language model's engine, which tests serve with `command:`.
//
//	dir := mesh.Folder(t, map[string]string{"llm/model.yaml": standin.Config(t, "--slots", "2")})
//
// The comment of the program in the folder server says how it answers, and how to make it die or hang.
package standin

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

var build = sync.OnceValues(func() (string, error) {
	binary := mesh.Path("bin", "test", "standin")
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(binary + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./tests/internal/standin/server")
	cmd.Dir = mesh.Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the stand-in engine: %w\n%s", err, output)
	}
	return binary, nil
})

// Binary returns the path of the program.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	require.NoError(t, err)
	return binary
}

// Config returns a model.yaml that runs the stand-in with the flags. More keys may be appended.
func Config(t testing.TB, flags ...string) string {
	t.Helper()
	command, err := json.Marshal(append([]string{Binary(t), "--port", "{port}", "--name", "{name}"}, flags...))
	require.NoError(t, err)
	return fmt.Sprintf("command: %s\n", command)
}

var pidPattern = regexp.MustCompile(`pid=(\d+)`)

// PID finds in an answer, or in its first token, which process has made it.
func PID(t testing.TB, answer string) int {
	t.Helper()
	match := pidPattern.FindStringSubmatch(answer)
	require.NotNil(t, match, answer)
	pid, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return pid
}
