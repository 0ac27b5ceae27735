package cache_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

func TestBuildFillsOnceForConcurrentCallers(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "entry")
	var fills atomic.Int32
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			return cache.Build(t.Context(), dir, func() error { fills.Add(1); return nil })
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 1, fills.Load())
}

func TestBuildDiscardsUnfinishedWork(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "entry")
	failure := errors.New("no network")
	require.ErrorIs(t, cache.Build(t.Context(), dir, func() error { return failure }), failure)

	leftover := filepath.Join(dir, "left by a killed process")
	require.NoError(t, os.MkdirAll(leftover, 0o755))
	require.NoError(t, cache.Build(t.Context(), dir, func() error { return nil }))
	require.NoDirExists(t, leftover)
}
