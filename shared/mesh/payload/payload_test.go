package payload_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// part is the size of the objects that content is cut into.
const part = 8 << 20

type fixture struct {
	*payload.Bucket
	t      *testing.T
	broker *brokertest.Broker
}

func newBucket(t *testing.T, maxBytes int64) fixture {
	t.Parallel()
	b := brokertest.Start(t)
	config := jetstream.ObjectStoreConfig{Bucket: "test", Storage: jetstream.MemoryStorage, MaxBytes: maxBytes}
	return fixture{payload.NewBucket(b.Conn, config), t, b}
}

func (f fixture) put(name string, size int64) error {
	return f.Put(f.t.Context(), name, bytes.NewReader(make([]byte, size)), size)
}

func (f fixture) has(name string, size int64) bool {
	has, err := f.Has(f.t.Context(), name, size)
	require.NoError(f.t, err)
	return has
}

func (f fixture) messages() uint64 {
	stream, err := f.broker.Conn.JS.Stream(f.t.Context(), "OBJ_test")
	require.NoError(f.t, err)
	return stream.CachedInfo().State.Msgs
}

func TestContentComesBackAndLeavesNothing(t *testing.T) {
	f := newBucket(t, 0)
	content := make([]byte, part+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for _, size := range []int64{0, 1, part, part + 1} {
		require.NoError(t, f.Put(t.Context(), "a", bytes.NewReader(content), size))
		require.True(t, f.has("a", size))
		require.False(t, f.has("a", size+part))
		var got bytes.Buffer
		require.NoError(t, f.Get(t.Context(), "a", size, &got))
		require.True(t, bytes.Equal(content[:size], got.Bytes()))
		f.Delete(t.Context(), "a", size)
		require.Zero(t, f.messages())
	}
	require.ErrorIs(t, f.Get(t.Context(), "a", 1, io.Discard), jetstream.ErrObjectNotFound)
}

func TestFullBucketKeepsNothingOfARefusedPut(t *testing.T) {
	f := newBucket(t, 2*part)
	require.True(t, infer.HasCode(f.put("huge", 2*part+1), infer.TooLarge))
	require.NoError(t, f.put("first", part/2))
	before := f.messages()
	err := f.put("second", part+part*3/4)
	require.True(t, infer.HasCode(err, infer.QueueFull), err)
	require.Equal(t, before, f.messages())
	f.Delete(t.Context(), "first", part/2)
	require.NoError(t, f.put("second", part+part*3/4))
}

// cancelling ends a context at its first read.
type cancelling struct{ cancel func() }

func (c cancelling) ReadAt(p []byte, _ int64) (int, error) {
	c.cancel()
	return len(p), nil
}

func TestCancelledPutLeavesNothing(t *testing.T) {
	f := newBucket(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.ErrorIs(t, f.Put(ctx, "a", cancelling{cancel}, 2*part), context.Canceled)
	require.Zero(t, f.messages())
}

// A caller deletes its payload when its deadline passes, perhaps while a replica reads it.
func TestContentThatLosesChunks(t *testing.T) {
	f := newBucket(t, 0)
	require.NoError(t, f.put("a", part))
	stream, err := f.broker.Conn.JS.Stream(t.Context(), "OBJ_test")
	require.NoError(t, err)
	last, err := stream.GetLastMsgForSubject(t.Context(), "$O.test.C.*")
	require.NoError(t, err)
	require.NoError(t, stream.DeleteMsg(t.Context(), last.Sequence))
	require.ErrorIs(t, f.Get(t.Context(), "a", part, io.Discard), jetstream.ErrObjectNotFound)

	last.Data[0]++
	_, err = f.broker.Conn.JS.Publish(t.Context(), last.Subject, last.Data)
	require.NoError(t, err)
	require.ErrorIs(t, f.Get(t.Context(), "a", part, io.Discard), jetstream.ErrDigestMismatch)
}

func TestBucketShrinksToWhatTheBrokerHas(t *testing.T) {
	require.NoError(t, newBucket(t, 1<<50).put("a", 1))
}

func TestBucketComesBackAfterARestart(t *testing.T) {
	f := newBucket(t, 0)
	tensors := []tensor.Tensor{tensor.New("x", tensor.Shape{2}, []int32{1, 2})}
	lost, err := f.PutTensors(t.Context(), "lost", tensors)
	require.NoError(t, err)
	f.broker.Restart()
	stored, err := f.PutTensors(t.Context(), "stored", tensors)
	require.NoError(t, err)
	got, err := f.GetTensors(t.Context(), stored)
	require.NoError(t, err)
	require.Equal(t, tensors, got)
	_, err = f.GetTensors(t.Context(), lost)
	require.ErrorIs(t, err, jetstream.ErrObjectNotFound)
}

func TestStatedSizeIsNotTrusted(t *testing.T) {
	f := newBucket(t, 0)
	require.NoError(t, f.put("a", 4))
	for _, size := range []int64{-1, 1 << 60} {
		_, err := f.GetTensors(t.Context(), wire.Stored{Name: "a", Size: size})
		require.Error(t, err)
	}
}

func TestSweepSparesTheYoungAndTheWanted(t *testing.T) {
	f := newBucket(t, 0)
	wanted := func(name string) bool { return name == "wanted" }
	require.NoError(t, f.Sweep(t.Context(), 0, wanted))
	require.NoError(t, f.put("wanted", 1))
	require.NoError(t, f.put("other", 1))
	require.NoError(t, f.Sweep(t.Context(), time.Hour, wanted))
	require.True(t, f.has("other", 1))
	require.NoError(t, f.Sweep(t.Context(), 0, wanted))
	require.False(t, f.has("other", 1))
	require.True(t, f.has("wanted", 1))
}

func TestAHandleThatReadsDirectlyInVainIsReplaced(t *testing.T) {
	f := newBucket(t, 0)
	require.NoError(t, f.put("before", 1))
	stream, err := f.broker.Conn.JS.Stream(t.Context(), "OBJ_test")
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	config.AllowDirect = false
	_, err = f.broker.Conn.JS.UpdateStream(t.Context(), config)
	require.NoError(t, err)

	require.True(t, broker.Transient(f.put("stale", 1)))
	require.NoError(t, f.put("after", 1))
	require.True(t, f.has("before", 1))
}
