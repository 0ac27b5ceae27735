package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRoomForGarbageFollowsTheLoad(t *testing.T) {
	room := minRoom
	for range 10 {
		room = nextRoom(room, 20*time.Millisecond)
	}
	require.Equal(t, maxRoom, room)
	require.Equal(t, maxRoom, nextRoom(room, 500*time.Millisecond))
	require.Equal(t, minRoom, nextRoom(room, 2*time.Minute), "one cycle of an idle process gives all of it back")

	require.Equal(t, 800, percentFor(maxRoom, 8<<20, 4<<20))
	require.Equal(t, defaultGCPercent, percentFor(minRoom, 0, 0))
	require.Equal(t, defaultGCPercent, percentFor(maxRoom, 1<<30, 700<<20), "a large heap of small things is left to Go's default")
	require.Equal(t, 50, percentFor(minRoom, 2*maxRoom, 8<<20))
	require.Equal(t, leanGCPercent, percentFor(maxRoom, 1<<30, 8<<20), "large tensors do not earn room for garbage")
}
