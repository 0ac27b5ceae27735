package models

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// The record is deleted after the last check and before the queues, so a task that is stored then would be lost.
func TestNoTaskIsAcceptedOnceRemoveHasDecided(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{"step/model.yaml": fixture.Namer("a")}))
	js, outcome := fixture.JetStreamOf(t, m), make(chan error, 1)
	watcher, err := js.Conn().Subscribe(wire.ModelSubject("step"), func(*nats.Msg) {
		_, err := js.Publish(t.Context(), wire.EnqueuePrefix+"step", []byte(fixture.NamerBody))
		outcome <- err
	})
	require.NoError(t, err)
	require.NoError(t, watcher.AutoUnsubscribe(1))
	require.NoError(t, js.Conn().Flush())

	output, exitCode := m.Run("remove", "step")
	require.Zero(t, exitCode, output)
	require.Error(t, <-outcome)
}

func TestQueuesThatAKilledRemoveLeftClosedOpenAgain(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{"step/model.yaml": fixture.Namer("a")})
	m := mesh.Up(t, dir)
	js := fixture.JetStreamOf(t, m)
	for _, mend := range []func(){
		func() { m.Push(dir) },
		func() { require.Contains(t, fixture.PuppetRefusal(t, m, "remove", "step"), "uncollected") },
	} {
		require.NoError(t, queue.Close(t.Context(), js, "step"))
		mesh.RequireError(t, fixture.TaskPost(m, "step", fixture.NamerBody), 503, "unavailable", "is being removed")
		mend()
		finishTask(t, m, "step", fixture.NamerBody)
		fixture.TaskAwaitEmptyQueue(t, js, "step")
	}
}
