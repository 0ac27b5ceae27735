package socket_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/jetinfer/jetinfer/shared/core/socket"
)

func connect(wrap func(net.Conn) net.Conn, network, address string) (near, far net.Conn, stop func(), err error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if near, err = net.Dial(network, listener.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if far, err = listener.Accept(); err != nil {
		return nil, nil, nil, err
	}
	return wrap(near), wrap(far), func() { _, _ = near.Close(), far.Close() }, nil
}

func eager(conn net.Conn) net.Conn { return socket.Eager(conn, func() bool { return true }) }

func pair(t *testing.T) (near, far net.Conn) {
	near, far, stop, err := connect(eager, "unix", filepath.Join(t.TempDir(), "s"))
	require.NoError(t, err)
	t.Cleanup(stop)
	return near, far
}

func TestItKeepsTheContractOfAConn(t *testing.T) {
	for name, wrap := range map[string]func(net.Conn) net.Conn{"quick": socket.Quick, "eager": eager} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) { return connect(wrap, "tcp", "127.0.0.1:0") })
		})
	}
}

// The sizes are on both sides of what is moved quickly, and together far more than the socket holds.
func TestBytesArriveInOrder(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer near.Close()
		random := rand.New(rand.NewPCG(1, 1))
		for rest := sent; len(rest) > 0; {
			n, err := near.Write(rest[:min(random.IntN(100<<10), len(rest))])
			if err != nil {
				return
			}
			rest = rest[n:]
		}
	}()
	got, err := io.ReadAll(far)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got))
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	near, far := pair(t)
	requireFailure := func(operation string, cause error) func(int, error) {
		return func(n int, err error) {
			t.Helper()
			var failure *net.OpError
			require.ErrorAs(t, err, &failure)
			require.Equal(t, operation, failure.Op)
			require.ErrorIs(t, err, cause)
			require.Zero(t, n)
		}
	}
	one := []byte{1}
	require.NoError(t, near.SetReadDeadline(time.Unix(1, 0)))
	requireFailure("read", os.ErrDeadlineExceeded)(near.Read(one))
	require.NoError(t, far.Close())
	requireFailure("write", syscall.EPIPE)(near.Write(one))
	requireFailure("read", net.ErrClosed)(far.Read(one))
}
