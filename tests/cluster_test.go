package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/task"
	"github.com/jetinfer/jetinfer/shared/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// copiesOf gives the number of copies of each stream.
func copiesOf(t *testing.T, m *mesh.Mesh) map[string]int {
	t.Helper()
	copies := map[string]int{}
	streams := jetStreamOf(t, m).ListStreams(t.Context())
	for stream := range streams.Info() {
		copies[stream.Config.Name] = stream.Config.Replicas
	}
	require.NoError(t, streams.Err())
	return copies
}

func TestClusterGainsCopies(t *testing.T) {
	t.Parallel()
	c := mesh.NewCluster(t)
	dir := t.TempDir()
	addErrand(t, dir, "errand")
	c.Push(dir)
	c.Gateway()
	large := strings.Repeat(".", wire.MaxMessageSize)
	waiting := mesh.Decode[task.Status](t, taskPost(c.Mesh, "errand", large)).ID
	require.Equal(t, 1, copiesOf(t, c.Mesh)[wire.ModelsStream])

	tooMany := c.Start("push", dir, "--replicas", "5")
	require.Equal(t, 1, tooMany.Wait())
	require.Contains(t, tooMany.Output(), "the cluster does not have 5 servers")
	output, exitCode := c.Run("push", dir, "--replicas", "3")
	require.Zero(t, exitCode, output)

	// None of these is told the number, and the gateway has its buckets open from before.
	addErrand(t, dir, "later")
	c.Push(dir)
	c.Replica("model", "errand")
	taskRequireEcho(t, c.Mesh, waiting, large)
	require.Equal(t, 200, c.Predict("errand", errandBody(large)).Status)
	copies := copiesOf(t, c.Mesh)
	require.Contains(t, copies, "OBJ_"+wire.RequestsBucket().Bucket)
	for stream, n := range copies {
		require.Equal(t, 3, n, stream)
	}
}

func TestOneServerRefusesCopies(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	for _, command := range [][]string{{"push", "tests/testdata/models/double"}, {"gateway", "--http", "127.0.0.1:0"}} {
		output, exitCode := m.Run(append(command, "--replicas", "3")...)
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, "the broker is a single server")
	}
}
