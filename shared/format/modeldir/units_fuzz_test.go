package modeldir

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A duration is read back from the way that messages spell it.
func FuzzDuration(f *testing.F) {
	for _, text := range []string{"1h 30m", "7d", "99999d", "1.5ms", "-1s", "5", "9999999h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		duration, err := parseDuration(&node{text: text}, nil)
		if err != nil {
			return
		}
		require.True(t, duration >= 0 || strings.Contains(text, "-"), "it overflowed")
		if duration < 100_000*day {
			again, err := parseDuration(&node{text: spell(duration)}, nil)
			require.NoError(t, err)
			require.Equal(t, duration, again)
		}
	})
}
