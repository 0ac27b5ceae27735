package cache_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

func TestEvictWaitsForEveryHolderAndLeavesNothing(t *testing.T) {
	area := t.TempDir()
	entry := filepath.Join(area, "3.12-entry")
	first, err := cache.Use(t.Context(), entry)
	require.NoError(t, err)
	second, err := cache.Use(t.Context(), entry)
	require.NoError(t, err)
	require.NoError(t, cache.Build(t.Context(), entry, func() error { return cache.AddOwner(entry, "m-1") }))
	entries, err := cache.Entries(area)
	require.NoError(t, err)
	require.Equal(t, []string{entry}, entries)

	first()
	require.NoError(t, cache.Evict(entry, nil))
	require.DirExists(t, entry)
	second()
	require.NoError(t, cache.Evict(entry, func() bool { return true }))
	require.DirExists(t, entry)
	require.NoError(t, cache.Evict(entry, nil))
	left, err := os.ReadDir(area)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestAHeldEntrySurvivesConcurrentEvictions(t *testing.T) {
	entry := filepath.Join(t.TempDir(), "entry")
	use := func() error {
		release, err := cache.Use(t.Context(), entry)
		if err != nil {
			return err
		}
		defer release()
		file := filepath.Join(entry, "file")
		if err := cache.Build(t.Context(), entry, func() error { return os.WriteFile(file, nil, 0o600) }); err != nil {
			return err
		}
		_, err = os.Stat(file)
		return err
	}
	var group errgroup.Group
	for range 4 {
		group.Go(func() (err error) {
			for i := 0; i < 40 && err == nil; i++ {
				if err = use(); err == nil {
					err = cache.Evict(entry, nil)
				}
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
}

func TestAreasAreClosedToOtherUsers(t *testing.T) {
	root := t.TempDir()
	t.Setenv("JETINFER_CACHE", root)
	for _, name := range []string{".", cache.Blobs, cache.Python} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, name), 0o755))
		require.NoError(t, os.Chmod(filepath.Join(root, name), 0o755))
	}
	_, err := cache.Area(cache.Models)
	require.NoError(t, err)
	for name, want := range map[string]os.FileMode{".": 0o755, cache.Models: 0o700, cache.Blobs: 0o700, cache.Python: 0o700} {
		info, err := os.Stat(filepath.Join(root, name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm(), name)
	}
}
