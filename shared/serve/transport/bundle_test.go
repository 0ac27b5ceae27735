package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestRequestsAreBundledOnlyWhileTheModelKeepsUp(t *testing.T) {
	all, start := invitations{}, time.Unix(1, 0)
	v := &spec.Version{Model: "m", Number: 1, Queue: spec.Queue{MaxRequests: 2 * bundledPart}}
	require.False(t, all.enter(v, start), "before any invitation")
	all.leave(v, start, true)
	require.True(t, all.enter(v, start))
	require.True(t, all.enter(v, start))
	require.False(t, all.enter(v, start), "with too much of the queue's bound out")
	for range 3 {
		all.leave(v, start, true)
	}
	require.False(t, all.enter(v, start.Add(invitationTime)), "after answers that came late")
	all.leave(v, start.Add(2*invitationTime), false)
	require.Empty(t, all)
}
