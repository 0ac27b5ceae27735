package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestOnlyRequestsWhoseTimeTheQueueTookArePassedOver(t *testing.T) {
	target := &Target{Version: &spec.Version{}}
	target.live.recordRun(time.Second, 1)
	passedOver := func(backlog bool, waited, left time.Duration) bool {
		now := time.Now()
		m, j := &liveMessage{target: target, backlog: backlog}, &job{queued: now.Add(-waited)}
		j.Deadline = now.Add(left)
		return m.hopeless(j, now) != nil
	}
	require.True(t, passedOver(true, time.Minute, time.Second))
	require.False(t, passedOver(true, time.Minute, 2*time.Second), "it has the time")
	require.False(t, passedOver(false, time.Minute, time.Second), "it keeps nobody waiting")
	require.False(t, passedOver(true, time.Millisecond, time.Second), "its caller expects a quick run")
}
