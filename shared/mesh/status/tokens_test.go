package status

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestKeysBeyondTheBoundAreCountedTogether(t *testing.T) {
	var m Meter
	for i := range maxTokenKeys + 10 {
		m.Used(1, strconv.Itoa(i), infer.Usage{InputTokens: 1})
	}
	m.Used(1, "0", infer.Usage{OutputTokens: 2})
	tally := *m.versions[1]
	require.True(t, tally.plausible())
	require.Len(t, tally.Tokens.ByKey, maxTokenKeys+1)
	require.Equal(t, []KeyTokens{{OtherKeys, 10, 0}, {"0", 1, 2}}, tally.Tokens.Keys()[:2])
	require.Zero(t, tally.Since(tally).Tokens.Total())
}
