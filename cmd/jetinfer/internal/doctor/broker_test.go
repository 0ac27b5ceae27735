package doctor

import (
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

func TestAnAbsentBrokerFailsOnlyIfItWasNamed(t *testing.T) {
	require.Equal(t, Note, unreachable(broker.Address{}, false, nats.ErrNoServers).Verdict)
	require.Equal(t, Fail, unreachable(broker.Address{}, true, nats.ErrNoServers).Verdict)
}

func TestAClusterWithoutALeaderIsNotTakenForAbsent(t *testing.T) {
	silentPeer, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silentPeer.Close()
	alone, err := server.NewServer(&server.Options{
		ServerName: "alone", Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
		Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT},
		Routes:  server.RoutesFromStr("nats://" + silentPeer.Addr().String()),
	})
	require.NoError(t, err)
	alone.Start()
	defer alone.Shutdown()
	require.True(t, alone.ReadyForConnections(time.Minute))
	findings := Broker(t.Context(), broker.Address{URL: alone.ClientURL()}, false)
	require.Equal(t, Fail, findings[0].Verdict)
	require.Contains(t, findings[0].Detail, "has no leader")
}
