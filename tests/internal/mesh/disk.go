package mesh

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Disk is a small file system that holds a mesh's data. It needs Linux, and the right to make a user namespace.
type Disk struct {
	t testing.TB
	// filler is the path, from outside, of a file on it that is not the broker's.
	filler string
}

// OnDisk runs `jetinfer broker`, or `up` with a folder, on a Disk of its own. The mesh cannot be restarted.
func OnDisk(t testing.TB, size int, command ...string) (*Mesh, *Disk) {
	t.Helper()
	mount := t.TempDir()
	wrapper := []string{"unshare", "--map-root-user", "--mount", "sh", "-c", fmt.Sprintf(`mount -t tmpfs -o size=%d disk "$0" && exec "$@"`, size), mount}
	m := &Mesh{t: t, DataDir: filepath.Join(mount, "data")}
	m.Broker = startUnder(t, wrapper, append(command, "--listen", anyPort, "--data", m.DataDir)...)
	m.NATS = m.Broker.Await(`NATS +(\S+)\n`)
	return m, &Disk{t: t, filler: fmt.Sprintf("/proc/%d/root%s/filler", m.Broker.PID(), mount)}
}

// Fill takes all free space, as another program might.
func (d *Disk) Fill() {
	d.t.Helper()
	file, err := os.OpenFile(d.filler, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(d.t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(d.t, err, syscall.ENOSPC)
}

// Free gives back what Fill took.
func (d *Disk) Free() { require.NoError(d.t, os.Remove(d.filler)) }
