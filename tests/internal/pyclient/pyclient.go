// Package pyclient runs Python scripts with the real clients that users have, at pinned versions.
package pyclient

import (
	"context"
	"log/slog"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// Run runs a script that may import tritonclient (HTTP and gRPC), openai, cohere, nats and numpy. It requires
// the script to succeed, and returns what it printed. The first use on a machine installs the clients.
func Run(t testing.TB, script string, args ...string) string {
	t.Helper()
	return run(t, []string{"tritonclient[http,grpc]==2.75.0", "openai==3.76.1", "cohere==7.4.0", "nats-py==2.17.0"}, script, args)
}

// RunKServe is Run for a script that imports kserve. That has an environment of its own: it is several times
// the size of the others together, and its protobuf messages have the same names as tritonclient's.
func RunKServe(t testing.TB, script string, args ...string) string {
	t.Helper()
	return run(t, []string{"kserve==0.21.0"}, script, args)
}

func run(t testing.TB, packages []string, script string, args []string) string {
	t.Helper()
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: packages}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), mesh.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, python, append([]string{"-B", script}, args...)...)
	// The clients call loopback, whatever proxy the machine has.
	cmd.Env = append(pyenv.Environ(), "no_proxy=*", "NO_PROXY=*", "no_grpc_proxy=127.0.0.1,localhost")
	output, err := mesh.Tie(t, cmd).CombinedOutput()
	require.NoError(t, err, "%s printed:\n%s", script, output)
	return string(output)
}
