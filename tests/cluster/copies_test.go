package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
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
