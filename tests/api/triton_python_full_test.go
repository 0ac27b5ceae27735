//go:build full

package api

import (
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestTritonPythonBesideTriton gives the same models and requests to both servers.
func TestTritonPythonBesideTriton(t *testing.T) {
	dir := tritonPythonModels(t)
	triton := startTriton(t, dir)
	m := mesh.Up(t, dir)
	theirs := askTriton(t, triton.HTTP, triton.GRPC)
	requireSameAnswers(t, theirs, askTriton(t, m.HTTP, m.GRPC))
	requireSameAnswers(t, theirs, mesh.Read(t, tritonPythonData+"expected.json"))
}

// startTriton returns once every model is ready. Only the addresses of the result are set.
func startTriton(t *testing.T, dir string) *mesh.Mesh {
	python := mesh.Path("bin", "triton", "bin", "python")
	require.FileExists(t, python, "`task test:full` installs it")
	server := mesh.At(t, "")
	server.HTTP, server.GRPC = "http://"+mesh.ReservePort(t), mesh.ReservePort(t)
	args := []string{"-B", mesh.Path("tests/bench/testdata/peers/triton_server.py"), "--model-repository=" + dir, "--allow-metrics=false"}
	for protocol, address := range map[string]string{"http": strings.TrimPrefix(server.HTTP, "http://"), "grpc": server.GRPC} {
		host, port, err := net.SplitHostPort(address)
		require.NoError(t, err)
		args = append(args, "--"+protocol+"-address="+host, "--"+protocol+"-port="+port)
	}
	cmd := exec.Command(python, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.Output(), t.Output(), &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It removes its shared memory.
		_, _ = cmd.Process.Wait()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	mesh.Until(t, "Triton is ready", func() bool { return server.Get("/v2/health/ready").Status == 200 })
	return server
}
