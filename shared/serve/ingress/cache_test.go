package ingress

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func FuzzParseCacheControl(f *testing.F) {
	for header, want := range map[string]infer.CacheUse{
		"": "", "public, no-transform": "", "No-Cache": infer.NoCache, "max-age=0 , no-cache": infer.NoCache, "no-store,no-cache": infer.NoStore,
	} {
		require.Equal(f, want, ParseCacheControl(header), header)
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		require.Equal(t, infer.NoStore, ParseCacheControl("no-store", header), "no directive lifts another")
		require.NotEmpty(t, ParseCacheControl(header, "no-cache"))
	})
}
