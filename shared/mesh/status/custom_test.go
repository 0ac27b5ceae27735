package status

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCustomSeriesAreSharedAndBounded(t *testing.T) {
	var c Custom
	require.NoError(t, c.Record("old", []byte(`[{"name": "n", "kind": "counter", "value": 2}, {"name": "g", "kind": "gauge", "value": 5}]`)))
	require.NoError(t, c.Record("new", []byte(`[{"name": "n", "kind": "counter", "value": 3}]`)))
	require.NoError(t, c.Record("old", []byte(`[{"name": "g", "kind": "gauge", "value": 1, "replaced": true}]`)))
	require.ErrorContains(t, c.Record("new", []byte(`[{"name": "n", "kind": "histogram", "counts": [1]}]`)), "already a counter")
	require.Equal(t, []Series{{Name: "g", Kind: "gauge", Value: 1, Counts: []uint64{}}, {Name: "n", Kind: "counter", Value: 5, Counts: []uint64{}}}, c.read())

	c.Release("old")
	require.Len(t, c.read(), 1)
	for i := range maxSeries {
		err := c.Record("new", fmt.Appendf(nil, `[{"name": "n", "kind": "counter", "labels": {"i": "%d"}}]`, i))
		require.Equal(t, i == maxSeries-1, err != nil)
	}
}
