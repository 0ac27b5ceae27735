package tasks

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestTasksOverNATS(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := fixture.AddErrand(t, dir, "errand", "tasks: {max_queued: 2}")
	m := mesh.New(t)
	m.Push(dir)

	// Only the broker runs, and it is killed. These are also more than may be queued at once.
	js := fixture.JetStreamOf(t, m)
	enqueue := func(key, body string) {
		// Idempotency-Key is not subject to the broker's own brief memory of Nats-Msg-Id.
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: wire.EnqueuePrefix + "errand", Data: []byte(body), Header: nats.Header{wire.HeaderKey: {key}}})
		require.NoError(t, err)
	}
	for i := range 4 {
		_, err := js.Publish(t.Context(), wire.EnqueuePrefix+"errand", []byte(fixture.ErrandBody(fmt.Sprint("text ", i))), jetstream.WithMsgID(fmt.Sprint("key ", i)))
		require.NoError(t, err)
	}
	enqueue("unreadable", `{"txet": ["a"]}`)
	m.Restart()
	m.Replica("model", "errand")
	js = fixture.JetStreamOf(t, m)
	conn, byKey := js.Conn(), map[string]task.Status{}
	fixture.TaskAnnouncements(t, js, "errand", func(status task.Status) bool {
		byKey[status.Key] = status
		return len(byKey) == 5
	})

	t.Run("an enqueued message becomes a task", func(t *testing.T) {
		for i := range 4 {
			reply := fixture.TaskRequest(t, conn, wire.ResultPrefix+byKey[fmt.Sprint("key ", i)].ID, "", nil)
			require.Equal(t, fmt.Sprint("text ", i), string(reply.Outputs.Echo[0].B64))
		}
	})

	t.Run("a bad body becomes a failed task", func(t *testing.T) {
		status := fixture.TaskRequest(t, conn, wire.ResultPrefix+byKey["unreadable"].ID, "", nil).Status
		require.Equal(t, task.Failed, status.State)
		require.Equal(t, infer.InvalidInput, status.Code)
		require.Contains(t, status.Error, "txet")
	})

	t.Run("a reused key runs nothing, and fails with another body", func(t *testing.T) {
		enqueue("key 0", fixture.ErrandBody("text 0"))
		enqueue("key 1", fixture.ErrandBody("something else"))
		fixture.TaskAnnouncements(t, js, "errand", func(status task.Status) bool { return status.Key == "key 1" && status.Code == infer.Conflict })
		fixture.AwaitStored(t, js, wire.IntakeName("errand"), 0)
		require.Equal(t, byKey["key 1"], fixture.TaskRequest(t, conn, wire.ResultPrefix+byKey["key 1"].ID, "", nil).Status)
		require.Len(t, e.Runs(t), 4)
	})

	t.Run("submit and result are answered with no gateway", func(t *testing.T) {
		header := nats.Header{wire.HeaderKey: {"asked"}, wire.HeaderDelay: {"100ms"}}
		submitted := fixture.TaskRequest(t, conn, wire.SubmitPrefix+"errand", fixture.ErrandBody("asked"), header)
		require.Equal(t, "asked", submitted.Key)
		reply := fixture.TaskRequest(t, conn, wire.ResultPrefix+submitted.ID, "", nats.Header{wire.HeaderWait: {"10m"}})
		require.Equal(t, task.Succeeded, reply.State)
		require.Equal(t, "asked", string(reply.Outputs.Echo[0].B64))
		require.GreaterOrEqual(t, reply.StartedAt.Sub(reply.SubmittedAt).Milliseconds(), int64(100))

		require.Equal(t, "409", fixture.TaskRequest(t, conn, wire.SubmitPrefix+"errand", fixture.ErrandBody("other"), header).ErrorCode)
		require.Equal(t, "400", fixture.TaskRequest(t, conn, wire.SubmitPrefix+"errand", `{"txet": ["a"]}`, nil).ErrorCode)
		require.Equal(t, "404", fixture.TaskRequest(t, conn, wire.ResultPrefix+"nonsense", "", nil).ErrorCode)
	})
}
