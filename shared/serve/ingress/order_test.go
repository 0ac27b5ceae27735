package ingress

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARequestWaitsOnlyForThoseAheadInItsLine(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	var order Order[string]
	first, second, other := order.Join("a"), order.Join("a"), order.Join("b")
	require.True(t, first.Wait(ended))
	require.True(t, other.Wait(ended))
	require.False(t, second.Wait(ended))

	first.Leave()
	third := order.Join("a")
	require.True(t, second.Wait(t.Context()))
	require.False(t, third.Wait(ended))
	second.Leave()
	require.True(t, third.Wait(t.Context()))

	third.Leave()
	other.Leave()
	require.Empty(t, order.last)
}
