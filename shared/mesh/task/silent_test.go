package task

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASilentOwnerIsAwaitedOnlyUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s silentOwners
		slowYes := func() bool {
			time.Sleep(ownerTimeout / 2)
			s.note("owner", false)
			return true
		}
		s.note("owner", true)
		require.False(t, s.await("owner", slowYes))
		time.Sleep(ownerTimeout)
		require.True(t, s.await("owner", slowYes), "its late answer has cleared it")

		s.note("owner", true)
		time.Sleep(2 * silenceMemory)
		require.True(t, s.await("owner", slowYes), "silence is forgotten")
	})
}
