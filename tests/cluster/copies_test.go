package cluster

import (
	"context"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestANewMeshOnThreeServersKeepsThreeCopies(t *testing.T) {
	t.Parallel()
	addresses := stockCluster(t, broker.OldestRelease, broker.OldestRelease, broker.OldestRelease)
	m := mesh.At(t, "nats://"+addresses[0])
	output, exitCode := m.Run("remove", "nothing") // Any command begins the mesh, also one that has no --replicas.
	require.Equal(t, 1, exitCode, output)
	require.Equal(t, 3, copiesOf(t, m)[wire.ModelsStream])

	m.Push("tests/testdata/models/double")
	for stream, n := range copiesOf(t, m) {
		require.Equal(t, 3, n, stream)
	}
	m.Gateway()
	require.Equal(t, 404, m.Get("/api/models/missing").Status)
	require.Equal(t, 404, m.Get("/api/tasks/double-aaaaaaaaaaaaaaaaaaaaaaaa").Status)
	require.Equal(t, 404, m.Get("/api/tasks/missing-aaaaaaaaaaaaaaaaaaaaaaaa").Status)
	output, exitCode = m.Run("remove", "double")
	require.Zero(t, exitCode, output)
}

func TestANewMeshOnTwoServersKeepsOneCopy(t *testing.T) {
	t.Parallel()
	addresses := stockCluster(t, broker.OldestRelease, broker.OldestRelease)
	m := mesh.At(t, "nats://"+addresses[0])
	require.Contains(t, m.Push("tests/testdata/models/double"), "fewer than three servers")
	require.Equal(t, 1, copiesOf(t, m)[wire.ModelsStream])
}

// fillLogs returns when every broker has stored a change of the cluster. A healthy one may have stored none yet,
// and NATS counts the vote of an empty log only if all servers vote, so two brokers could not elect a leader.
func fillLogs(t *testing.T, c *mesh.Cluster) {
	t.Helper()
	js := fixture.JetStreamOf(t, c.Mesh)
	config := jetstream.StreamConfig{Name: "first", Replicas: broker.ClusterCopies}
	mesh.Until(t, "every broker has a stream", func() bool {
		stream, err := js.CreateStream(t.Context(), config)
		if err != nil {
			return false
		}
		followers := stream.CachedInfo().Cluster.Replicas
		return len(followers) == broker.ClusterCopies-1 && followers[0].Current && followers[1].Current
	})
	require.NoError(t, js.DeleteStream(t.Context(), config.Name))
}

func TestANewStreamWaitsForAServerThatIsLate(t *testing.T) {
	t.Parallel()
	c := mesh.NewCluster(t)
	c.AwaitHealthy()
	fillLogs(t, c)
	// After a restart the cluster knows of its third server, and has not heard from it.
	for _, b := range c.Brokers {
		b.Kill()
	}
	early, late := c.Brokers[:2], c.Brokers[2]
	for _, b := range early {
		b.Start()
	}
	for _, b := range early {
		mesh.Until(t, b.Name+" is healthy", b.Healthy)
	}
	js := fixture.JetStreamOf(t, mesh.At(t, "nats://"+early[0].Address))
	// create repeats only a request that an election has swallowed, and then tells that the cluster has answered.
	create := func(answered func()) broker.StreamMaker {
		return func(ctx context.Context, config jetstream.StreamConfig) (stream jetstream.Stream, err error) {
			defer answered()
			mesh.Until(t, "the cluster answers", func() bool {
				stream, err = js.CreateStream(ctx, config)
				return !broker.Transient(err)
			})
			return stream, err
		}
	}
	config := jetstream.StreamConfig{Name: "new", Replicas: broker.ClusterCopies}

	impatient, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	_, err := broker.MakeStream(impatient, js, config, create(giveUp))
	require.ErrorContains(t, err, "the cluster does not have 3 servers online")

	stream, err := broker.MakeStream(t.Context(), js, config, create(sync.OnceFunc(late.Start)))
	require.NoError(t, err)
	require.Equal(t, broker.ClusterCopies, stream.CachedInfo().Config.Replicas)
}
