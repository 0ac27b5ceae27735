package httpapi

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An answer is compressed only in a way that the caller has named.
func FuzzAcceptEncoding(f *testing.F) {
	for _, accepted := range []string{"gzip, deflate, br", "GZIP;q=0.5, identity", "deflate;q=NaN", "gzip;q=0", "*"} {
		f.Add(accepted, false)
	}
	f.Fuzz(func(t *testing.T, accepted string, binary bool) {
		chosen := chooseEncoding(accepted, binary)
		require.Contains(t, []string{"", gzipEncoding, deflateEncoding}, chosen)
		require.Contains(t, strings.ToLower(accepted), chosen)
	})
}
