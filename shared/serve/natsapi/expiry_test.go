package natsapi

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestAnObjectStaysWhileAnEnqueuedMessageWaits(t *testing.T) {
	s, caller := newServer(t, &spec.Version{Model: "plain"})
	ctx := t.Context()
	objects, err := caller.JS.ObjectStore(ctx, wire.PayloadsBucket)
	require.NoError(t, err)
	put := func(name string) time.Time {
		_, err := objects.PutString(ctx, name, `{"text": "a"}`)
		require.NoError(t, err)
		info, err := objects.GetInfo(ctx, name)
		require.NoError(t, err)
		return info.ModTime
	}
	has := func(name string) bool {
		_, err := objects.GetString(ctx, name)
		return err == nil
	}
	stale := put("stale")
	put("named")
	ack, err := caller.JS.PublishMsg(ctx, &nats.Msg{Subject: wire.EnqueuePrefix + "plain", Header: nats.Header{wire.HeaderObject: {"named"}}})
	require.NoError(t, err)
	intake, err := caller.JS.Stream(ctx, ack.Stream)
	require.NoError(t, err)
	// With this age, only the first object had expired when the message was published.
	age := intake.CachedInfo().State.FirstTime.Sub(stale)
	published := time.Now()
	until(t, func() bool { return time.Since(published) > age })

	require.NoError(t, s.expireObjects(ctx, age))
	require.False(t, has("stale"))
	require.True(t, has("named"))

	require.NoError(t, s.Open(AllModels))
	until(t, func() bool {
		info, err := intake.Info(ctx)
		return err == nil && info.State.Msgs == 0
	})
	page, err := s.node.Tasks.List(ctx, task.Query{State: task.Queued})
	require.NoError(t, err)
	require.Len(t, page.Tasks, 1)
	require.NoError(t, s.expireObjects(ctx, age))
	require.False(t, has("named"))
}

func TestABucketWithATimeToLiveLosesIt(t *testing.T) {
	s, caller := newServer(t, &spec.Version{Model: "plain"})
	config := wire.CallerPayloadsBucket()
	config.TTL = wire.CallerPayloadAge
	objects, err := caller.JS.UpdateObjectStore(t.Context(), config)
	require.NoError(t, err)
	_, err = objects.PutString(t.Context(), "kept", "a")
	require.NoError(t, err)

	require.NoError(t, s.expireObjects(t.Context(), wire.CallerPayloadAge))
	status, err := objects.Status(t.Context())
	require.NoError(t, err)
	require.Zero(t, status.TTL())
	_, err = objects.GetString(t.Context(), "kept")
	require.NoError(t, err)
}
