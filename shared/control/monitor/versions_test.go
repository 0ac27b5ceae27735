package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestHitsAndCopiesNeedNoReplicas(t *testing.T) {
	desired := func(change func(*demand)) int {
		d := stage{replicas: 4, arrivals: 150, run: 20 * time.Millisecond}.demand("m")
		change(d)
		d.recent = d.recent.forScaling(d.model)
		return d.desiredReplicas(nil)
	}
	require.Equal(t, 4, desired(func(*demand) {}))
	require.Equal(t, 1, desired(func(d *demand) { d.recent.Arrived, d.recent.Copies = 100, 1400 }), "mostly the step of a shadow")
	require.Equal(t, 0, desired(func(d *demand) { d.recent.Arrived, d.recent.Copies = 0, 1500 }), "only that")
	require.Equal(t, 1, desired(func(d *demand) { d.recent.CacheHits, d.recent.Handled, d.recent.BusyTime = 1400, 100, 2 }), "mostly hits")
	require.Equal(t, 4, desired(func(d *demand) {
		aside := status.Tally{Copies: 1500, Handled: 1500}
		d.recent.Add(aside)
		d.model.Shadow, d.recent.versions = spec.Shadow{Version: 2}, map[int]status.Tally{2: aside}
	}), "its own shadow's runs take nothing from the real ones")
}
