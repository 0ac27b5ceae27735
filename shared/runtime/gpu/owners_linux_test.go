package gpu

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryBelongsToTheHolderThatStartedTheProcess(t *testing.T) {
	const noSuchPID = 1 << 23
	holder := entry{PID: os.Getppid(), PIDSpace: pidSpace()}
	listed := &fakeSensors{pids: map[int]int64{os.Getpid(): gib, noSuchPID: 2 * gib}}
	require.Equal(t, map[int]int64{holder.PID: gib}, ownedBytes([]entry{holder}, listed))
	require.Nil(t, ownedBytes([]entry{holder}, &fakeSensors{pids: map[int]int64{noSuchPID: gib}}), "the driver lists another container's PIDs")
	require.Nil(t, ownedBytes([]entry{holder, {PIDSpace: "other"}}, listed), "a holder is in another container")
}
