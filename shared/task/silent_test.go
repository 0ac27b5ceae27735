package task

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASilentOwnerIsAwaitedOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s silentOwners
		s.note("frozen", true)
		s.note("woken", true)
		s.note("woken", false)
		require.Equal(t, silentTimeout, s.patience("frozen"))
		require.Equal(t, ownerTimeout, s.patience("woken"))
		time.Sleep(2 * silenceMemory)
		require.Equal(t, ownerTimeout, s.patience("frozen"))
	})
}
