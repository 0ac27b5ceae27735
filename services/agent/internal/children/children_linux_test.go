package children

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReplicasRunTheAgentsOwnBinary(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	require.Equal(t, self, ownProgram(self))

	other := filepath.Join(t.TempDir(), "jetinfer")
	require.Equal(t, "/proc/self/exe", ownProgram(other), "removed")
	require.NoError(t, os.WriteFile(other, nil, 0o755))
	require.Equal(t, "/proc/self/exe", ownProgram(other), "replaced")
}
