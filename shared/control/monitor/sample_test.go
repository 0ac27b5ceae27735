package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestAWindowHasWhatEachVersionHasCountedInIt(t *testing.T) {
	key := func(version int) status.Key { return status.Key{Model: "m", Version: version} }
	idle, began := &status.Tally{Arrived: 100}, time.Now()
	earlier := sample{at: began, tallies: map[status.Key]*status.Tally{key(0): {OpenTime: 5}, key(1): idle, key(2): {Arrived: 7}}}
	later := sample{at: began.Add(10 * time.Second), tallies: map[status.Key]*status.Tally{
		key(0): {OpenTime: 15}, key(1): idle, key(2): {Arrived: 9}, key(3): {Arrived: 4},
	}}
	want := recent{status.Tally{Arrived: 6, OpenTime: 10}, 10, map[int]status.Tally{2: {Arrived: 2}, 3: {Arrived: 4}}}
	require.Equal(t, map[string]recent{"m": want}, later.since(earlier))
}
