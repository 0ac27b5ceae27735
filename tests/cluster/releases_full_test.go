//go:build full

package cluster

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// oldRelease is the last NATS that ignores atomic batches.
const oldRelease = "2.11.17"

const tooOld = "is NATS " + oldRelease + "; jetinfer needs NATS " + broker.OldestRelease

func TestEveryCommandRefusesAnOlderNATS(t *testing.T) {
	t.Parallel()
	address := mesh.ReservePort(t)
	mesh.StockServer(t, oldRelease, address, "")
	m := mesh.At(t, "nats://"+address)
	const models, anyPort = "tests/testdata/models/double", "127.0.0.1:0"
	dir := mesh.Folder(t, map[string]string{"in.csv": "a,b,c,d\n1,1,1,1\n", "in.json": fixture.FourOnes})
	for _, command := range [][]string{
		{"up", models, "--http", anyPort}, {"gateway", "--http", anyPort}, {"model"}, {"preprocess"}, {"ensemble"}, {"agent"},
		{"push", models}, {"remove", "double"}, {"status"}, {"doctor"}, {"task", "list"},
		{"infer", "double", filepath.Join(dir, "in.json")},
		{"batch", "double", filepath.Join(dir, "in.csv"), "--out", filepath.Join(dir, "out.csv")},
	} {
		output, exitCode := m.Run(command...)
		require.Equal(t, 1, exitCode, "%s: %s", command, output)
		require.Contains(t, strings.Join(strings.Fields(output), " "), tooOld, command)
	}
	require.Empty(t, copiesOf(t, m), "nothing was stored")
}

func TestAServiceDoesNotReconnectToAnOlderNATS(t *testing.T) {
	t.Parallel()
	address := mesh.ReservePort(t)
	stop := mesh.StockServer(t, broker.OldestRelease, address, "")
	m := mesh.At(t, "nats://"+address)
	gateway := m.Gateway()
	stop()
	stop = mesh.StockServer(t, oldRelease, address, "")
	gateway.Await("refusing to reconnect.*" + tooOld)
	require.Equal(t, 503, m.Get("/v2/health/ready").Status)
	require.Empty(t, copiesOf(t, m), "nothing was stored")

	stop()
	mesh.StockServer(t, broker.OldestRelease, address, "")
	gateway.Await("reconnected to the broker")
}

// A running service meets such a server if that joins its cluster and comes to lead a stream.
func TestABatchThatAnOlderNATSIgnoresIsNotTakenAsStored(t *testing.T) {
	t.Parallel()
	address := mesh.ReservePort(t)
	mesh.StockServer(t, oldRelease, address, "")
	js := fixture.JetStreamOf(t, mesh.At(t, "nats://"+address))
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s"})
	require.NoError(t, err)
	conn := &broker.Conn{NATS: js.Conn()}
	_, err = conn.PublishAtomic(t.Context(), []*nats.Msg{nats.NewMsg("s"), nats.NewMsg("s")})
	require.ErrorIs(t, err, broker.ErrTooOld)
	require.True(t, broker.Transient(err), "its writers find out what was stored")
}

func TestAClusterWithOneOlderNATSIsRefused(t *testing.T) {
	t.Parallel()
	addresses := stockCluster(t, broker.OldestRelease, broker.OldestRelease, oldRelease)
	m := mesh.At(t, "nats://"+addresses[0])
	conn := m.Connect()
	js := fixture.JetStreamOf(t, m)
	mesh.Until(t, "all servers have joined, and have a leader", func() bool {
		_, err := js.AccountInfo(t.Context())
		return err == nil && len(conn.Servers()) == len(addresses)
	})
	output, exitCode := m.Run("status")
	require.Equal(t, 1, exitCode, output)
	require.Contains(t, output, `server "n3" of its cluster `+tooOld)
}
