package payload_test

import (
	"bytes"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
)

func TestNoModelTakesAllOfABucket(t *testing.T) {
	conn, config := brokertest.Start(t).Conn, jetstream.ObjectStoreConfig{Bucket: "shared", Storage: jetstream.MemoryStorage, MaxBytes: 1600 << 10}
	tensors := []tensor.Tensor{{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{25 << 10}, Data: make([]byte, 100<<10)}}
	fill := func(bucket *payload.Bucket, model string, spare int64) (count int) {
		for ; ; count++ {
			if _, _, err := bucket.ReserveAndPut(t.Context(), model, nuid.Next(), tensors, spare); err != nil {
				require.True(t, infer.HasCode(err, infer.QueueFull), "%v", err)
				return count
			}
		}
	}
	here, elsewhere := payload.NewBucket(conn, config), payload.NewBucket(conn, config)
	require.Equal(t, 8, fill(here, "a", 0))
	require.Equal(t, 2, fill(elsewhere, "b", payload.AThird))
	require.Equal(t, 3, fill(here, "c", 0))
}

func TestWholeObjectsAreOrdinaryOnes(t *testing.T) {
	conn := brokertest.Start(t).Conn
	bucket := payload.NewBucket(conn, jetstream.ObjectStoreConfig{Bucket: "whole", Storage: jetstream.MemoryStorage, MaxBytes: 5 << 20})
	objects, err := bucket.Objects(t.Context())
	require.NoError(t, err)
	content := bytes.Repeat([]byte("1234567"), 300_000)

	require.NoError(t, bucket.PutWhole(t.Context(), "ours", content))
	read, err := objects.GetBytes(t.Context(), "ours")
	require.NoError(t, err)
	require.True(t, bytes.Equal(content, read))

	_, err = objects.PutBytes(t.Context(), "theirs", content)
	require.NoError(t, err)
	read, err = bucket.GetWhole(t.Context(), "theirs", func(int64) error { return nil })
	require.NoError(t, err)
	require.True(t, bytes.Equal(content, read))

	before, err := objects.Status(t.Context())
	require.NoError(t, err)
	require.True(t, infer.HasCode(bucket.PutWhole(t.Context(), "third", content), infer.QueueFull))
	after, err := objects.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, before.Size(), after.Size(), "a failed put leaves nothing")
}
