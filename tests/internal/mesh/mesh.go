package mesh

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

const (
	anyPort = "127.0.0.1:0"
	// grpcAddress matches what a gateway prints in one write when it is ready.
	grpcAddress = `HTTP +\S+\n(?:gRPC +(\S+)\n)?`
)

// Mesh is a broker and the processes that a test has started on it.
type Mesh struct {
	t testing.TB
	// Broker is the process that holds the broker: `broker`, or `up`.
	Broker  *Process
	NATS    string
	DataDir string
	// HTTP is the base URL of the latest gateway.
	HTTP string
	// GRPC is the host:port of the latest gateway, and empty if it has none. Restart changes it.
	GRPC string

	restart func(listen string)
}

// Up runs `jetinfer up` on a folder and waits until it is ready.
func Up(t testing.TB, dir string, flags ...string) *Mesh {
	t.Helper()
	m := &Mesh{t: t, DataDir: t.TempDir(), HTTP: "http://" + anyPort}
	m.restart = func(listen string) {
		args := []string{"up", dir, "--listen", listen, "--http", strings.TrimPrefix(m.HTTP, "http://"), "--grpc", anyPort, "--data", m.DataDir}
		m.Broker = Start(t, append(args, flags...)...)
		m.Broker.Await(`jetinfer is ready`)
		if url := m.Broker.Await(`HTTP +(\S+)\n`); url != m.HTTP {
			m.HTTP = url
		}
		m.GRPC = m.Broker.Await(grpcAddress)
	}
	m.restart(anyPort)
	m.NATS = m.Broker.Await(`NATS +(\S+)\n`)
	return m
}

// New runs `jetinfer broker` alone.
func New(t testing.TB, flags ...string) *Mesh {
	t.Helper()
	m := &Mesh{t: t, DataDir: t.TempDir()}
	m.restart = func(listen string) {
		m.Broker = Start(t, append([]string{"broker", "--listen", listen, "--data", m.DataDir}, flags...)...)
		m.Broker.Await(`NATS +\S+\n`)
	}
	m.restart(anyPort)
	m.NATS = m.Broker.Await(`NATS +(\S+)\n`)
	return m
}

// At is a mesh on a broker that the test runs itself, or has yet to start.
func At(t testing.TB, url string) *Mesh { return &Mesh{t: t, NATS: url} }

// Restart kills the Broker process, if it still runs, and starts it again on the same ports and data.
func (m *Mesh) Restart() {
	m.t.Helper()
	m.Broker.Kill()
	m.restart(strings.TrimPrefix(m.NATS, "nats://"))
}

// Start runs a command that talks to this mesh.
func (m *Mesh) Start(args ...string) *Process {
	m.t.Helper()
	return Start(m.t, append(m.variables(), args...)...)
}

// Run is Start for a command that ends by itself.
func (m *Mesh) Run(args ...string) (output string, exitCode int) {
	m.t.Helper()
	return Run(m.t, append(m.variables(), args...)...)
}

func (m *Mesh) variables() []string {
	return []string{"JETINFER_NATS=" + m.NATS, "JETINFER_GRPC=" + anyPort}
}

// Push requires `jetinfer push` to succeed, and returns its output.
func (m *Mesh) Push(dir string, flags ...string) string {
	m.t.Helper()
	output, exitCode := m.Run(append([]string{"push", dir}, flags...)...)
	require.Zero(m.t, exitCode, output)
	return output
}

// Gateway starts a gateway and makes it the one that calls go to.
func (m *Mesh) Gateway(flags ...string) *Process {
	m.t.Helper()
	p := m.Start(append([]string{"gateway", "--http", anyPort}, flags...)...)
	m.HTTP, m.GRPC = p.Await(`HTTP +(\S+)\n`), p.Await(grpcAddress)
	return p
}

// Replica starts a replica of one model and waits until it serves.
func (m *Mesh) Replica(service, model string, flags ...string) *Process {
	m.t.Helper()
	p := m.Start(append([]string{service, model}, flags...)...)
	p.Await(`msg=serving`)
	return p
}

// Connect returns a plain NATS client that reconnects for as long as the test runs.
func (m *Mesh) Connect() *nats.Conn {
	m.t.Helper()
	conn, err := nats.Connect(m.NATS, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	require.NoError(m.t, err)
	m.t.Cleanup(conn.Close)
	return conn
}

// Folder writes files, given by their paths, into a new folder.
func Folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	Write(t, dir, files)
	return dir
}

// Write writes files, given by their paths, below dir.
func Write(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

// Read returns a file of the repository.
func Read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(Path(path))
	require.NoError(t, err)
	return string(content)
}
