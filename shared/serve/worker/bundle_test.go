package worker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestAnswersToABacklogAreBundledAndTheirRequestsSettled(t *testing.T) {
	m := newMesh(t)
	messages, err := m.conn.NATS.SubscribeSync(wire.ReplySubject(inbox))
	require.NoError(t, err)
	var names []string
	for i := range 32 {
		names = append(names, fmt.Sprint("request", i))
	}
	// Whether answers are coalesced is up to the scheduler, so backlogs are served until some are.
	for bundled, deadline := false, time.Now().Add(patience); !bundled; {
		require.True(t, time.Now().Before(deadline), "no answers were bundled")
		m.call(names...)
		target, _ := m.brisk()
		r := m.start(patience, target)
		m.requireEchoes(names...)
		m.awaitBacklog(0)
		r.stop()
		for msg, err := messages.NextMsg(0); err == nil; msg, err = messages.NextMsg(0) {
			frames, err := wire.DecodeFrames(msg.Data)
			require.NoError(t, err)
			bundled = bundled || len(frames) > 1
		}
	}
}
