package mesh

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// UpTyping is Up with a standard input, to which typeLine writes. The mesh cannot be restarted.
func UpTyping(t testing.TB, dir string, flags ...string) (m *Mesh, typeLine func(string)) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	input, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = input.Close() })
	m = &Mesh{t: t, DataDir: t.TempDir()}
	args := []string{"up", dir, "--listen", anyPort, "--http", anyPort, "--grpc", "off", "--data", m.DataDir}
	m.Broker = startUnder(t, []string{"sh", "-c", `exec "$@" <"$0"`, path}, append(args, flags...)...)
	m.Broker.Await(`jetinfer is ready`)
	m.HTTP, m.NATS = m.Broker.Await(`HTTP +(\S+)\n`), m.Broker.Await(`NATS +(\S+)\n`)
	return m, func(line string) {
		_, err := input.WriteString(line + "\n")
		require.NoError(t, err)
	}
}
