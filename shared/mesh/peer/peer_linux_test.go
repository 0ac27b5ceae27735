package peer

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort()
}

func TestPeerUserKnowsOnlyOpenSockets(t *testing.T) {
	listener, to := listen(t)
	_, elsewhere := listen(t)
	// Java, among others, reaches an IPv4 address through an IPv6 socket.
	for family, address := range map[int]unix.Sockaddr{
		unix.AF_INET:  &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())},
		unix.AF_INET6: &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())},
	} {
		client, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if family == unix.AF_INET6 && err != nil {
			require.ErrorIs(t, err, unix.EAFNOSUPPORT, "only a kernel without IPv6 has no such sockets")
			continue
		}
		require.NoError(t, err)
		require.NoError(t, unix.Connect(client, address))
		accepted, err := listener.Accept()
		require.NoError(t, err)
		from := accepted.RemoteAddr().(*net.TCPAddr).AddrPort()

		uid, err := User(from, to)
		require.NoError(t, err)
		require.Equal(t, os.Geteuid(), uid)
		listed, err := listSocket(unmapped(from), unmapped(to))
		require.NoError(t, err)
		require.Equal(t, os.Geteuid(), listed.uid)
		require.NotZero(t, listed.inode)

		_, err = User(from, elsewhere)
		require.ErrorIs(t, err, errNoSocket, "the same port may be another user's towards another address")
		_, err = User(elsewhere, to)
		require.ErrorIs(t, err, errNoSocket, "a listener is not the end of a connection")

		require.NoError(t, unix.Close(client))
		_, err = User(from, to)
		require.ErrorIs(t, err, errNoSocket, "half closed")
		require.NoError(t, accepted.Close())
		_, err = User(from, to)
		require.ErrorIs(t, err, errNoSocket, "in TIME_WAIT")
	}
}

func TestUsersOutsideTheNamespaceAreUnknown(t *testing.T) {
	within := func(mapping string) func(string) ([]byte, error) {
		files := map[string]string{"/proc/sys/kernel/overflowuid": "65534\n", "/proc/self/uid_map": mapping}
		return func(path string) ([]byte, error) { return []byte(files[path]), nil }
	}
	host, container := within("         0          0 4294967295\n"), within("0 1000 1\n1 100000 65536\n")
	require.NoError(t, checkMapped(65534, host))
	require.NoError(t, checkMapped(1000, container))
	require.ErrorContains(t, checkMapped(65534, container), "outside this user namespace")
}
