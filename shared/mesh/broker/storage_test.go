package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestOneFullDiskDoesNotStopACluster(t *testing.T) {
	var conn Conn
	conn.storage.note(wire.StorageReport{Broker: "a", Limit: 9})
	conn.storage.note(wire.StorageReport{Broker: "b", Limit: 7})
	conn.storage.note(wire.StorageReport{Broker: "c", DiskFull: true})
	limit, _, _ := conn.storage.summary()
	require.EqualValues(t, 7, limit)
	require.False(t, conn.DiskFull())
	conn.storage.note(wire.StorageReport{Broker: "b", DiskFull: true})
	require.True(t, conn.DiskFull())
}
