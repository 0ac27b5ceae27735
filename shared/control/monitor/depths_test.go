package monitor

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestAnIdleMeshIsNotListedAgainUntilSomethingArrives(t *testing.T) {
	js, name := brokertest.Start(t).Conn.JS, ""
	for i := range manyQueues {
		name = wire.StreamName(infer.Live, fmt.Sprint("m", i))
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Storage: jetstream.MemoryStorage})
		require.NoError(t, err)
	}
	var reader depthReader
	bytes := func() int64 {
		depths, err := reader.read(t.Context(), js)
		require.NoError(t, err)
		require.Len(t, depths, manyQueues)
		return depths[name].Bytes
	}
	require.Zero(t, bytes()+bytes())
	listed := reader.listed
	require.Zero(t, bytes())
	require.True(t, reader.listed.Equal(listed) || reader.listed.Sub(listed) >= maxListAge)

	_, err := js.Publish(t.Context(), name, []byte("request"))
	require.NoError(t, err)
	require.Positive(t, bytes())
}
