//go:build full

package api

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

// The KServe SDK brings more than 60 packages with it.
func TestKServeRESTClient(t *testing.T) {
	t.Parallel()
	require.Contains(t, pyclient.RunKServe(t, clientScript("kserve_rest.py"), protocolMesh(t).HTTP), "passed")
}
