package broker

import (
	"log/slog"
	"net/netip"
	"os"
	"testing"

	natstest "github.com/nats-io/nats-server/v2/test"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/peer"
)

func TestAnotherUsersBrokerIsRefused(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	server := natstest.RunRandClientPortServer()
	t.Cleanup(server.Shutdown)
	const root, service, alice, bob = 0, 110, 1000, 1001
	// Each case has the broker's user at a first connection and at later ones. Only the last may be refused.
	for name, c := range map[string]struct {
		self   int
		owners []int
		want   error
	}{
		"her own":                 {alice, []int{alice, alice}, nil},
		"the system's":            {alice, []int{service, root}, nil},
		"a colleague's":           {alice, []int{bob}, ErrStranger},
		"taken over":              {alice, []int{alice, bob}, ErrStranger},
		"root on anyone's":        {root, []int{alice, alice}, nil},
		"taken over beneath root": {root, []int{alice, bob}, ErrStranger},
	} {
		dialer := &redialer{log: log, owner: &ownerCheck{self: c.self}}
		var last error
		for _, owner := range c.owners {
			require.NoError(t, last, name)
			dialer.owner.lookup = func(from, to netip.AddrPort) (int, error) {
				uid, err := peer.User(from, to)
				require.NoError(t, err, "the system knows the broker's end by now")
				require.Equal(t, os.Geteuid(), uid)
				return owner, nil
			}
			var conn *nats.Conn
			if conn, last = nats.Connect(server.ClientURL(), nats.SetCustomDialer(dialer)); last == nil {
				conn.Close()
			}
			dialer.connected.Store(true)
		}
		require.ErrorIs(t, last, c.want, name)
	}
	require.True(t, Address{URL: DefaultURL}.anonymous())
	require.False(t, Address{URL: "nats://key@" + DefaultListen}.anonymous())
}
