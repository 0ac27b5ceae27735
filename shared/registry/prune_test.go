package registry

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/cache"
	"github.com/jetinfer/jetinfer/shared/spec"
)

func TestPruningTakesOnlyWhatTheMeshHasDropped(t *testing.T) {
	root := t.TempDir()
	t.Setenv("JETINFER_CACHE", root)
	hold := func(name string) (release func()) {
		release, err := cache.Hold(t.Context(), filepath.Join(root, name))
		require.NoError(t, err)
		return release
	}
	stays := map[string]bool{
		"models/a-now": true, "models/a-replaced": false, "models/a-neverheld": true,
		"models/b-removed": false, "models/b-inuse": true, "models/b-c-foreign": true,
		"python/shared": true, "python/of-b": false, "python/of-b-in-use": true, "python/of-a-and-b": true,
	}
	for name := range stays {
		require.NoError(t, os.MkdirAll(filepath.Join(root, name), 0o755))
	}
	require.NoError(t, os.Mkdir(filepath.Join(root, "blobs"), 0o755))
	for blob, checkout := range map[string]string{"own": "b-removed", "linked": "b-c-foreign", "wanted": "a-replaced"} {
		require.NoError(t, os.WriteFile(filepath.Join(root, "blobs", blob), nil, 0o444))
		require.NoError(t, os.Link(filepath.Join(root, "blobs", blob), filepath.Join(root, "models", checkout, "file")))
		stays["blobs/"+blob] = blob != "own"
	}
	for environment, owners := range map[string][]string{"of-b": {"b-removed"}, "of-b-in-use": {"b-inuse"}, "of-a-and-b": {"a-replaced", "b-removed"}} {
		for _, owner := range owners {
			require.NoError(t, cache.AddOwner(filepath.Join(root, "python", environment), owner))
		}
	}
	hold("models/a-now")()
	hold("models/a-replaced")()
	defer hold("models/b-inuse")()

	a := &spec.Model{Versions: []*spec.Version{{Model: "a", Revision: "now", Files: []spec.File{{Digest: "wanted"}}}}}
	require.NoError(t, pruneCache(map[string]Record{"a": {Active: a}}, map[string]bool{"b": true}))
	for name, want := range stays {
		_, err := os.Stat(filepath.Join(root, name))
		require.Equal(t, want, err == nil, name)
	}
}
