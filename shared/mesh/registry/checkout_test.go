package registry_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

func TestAForgedRecordWritesNothingOutsideItsFolder(t *testing.T) {
	root := t.TempDir()
	cache := filepath.Join(root, "cache")
	t.Setenv("JETINFER_CACHE", cache)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte("text")))
	require.NoError(t, os.MkdirAll(filepath.Join(cache, "blobs"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(cache, "blobs", digest), []byte("text"), 0o600))
	store, err := registry.Open(t.Context(), brokertest.Start(t).Conn)
	require.NoError(t, err)
	checkout := func(model, revision, path, digest string) error {
		_, err := store.Checkout(t.Context(), &spec.Version{Model: model, Revision: revision, Files: []spec.File{{Path: path, Digest: digest, Size: 4}}}, nil)
		return err
	}
	require.NoError(t, checkout("m", "1", "lib/file", digest))
	for _, forged := range [][4]string{
		{"m", "1", "../../../out", digest},
		{"m", "1", "../other-1/out", digest},
		{"m", "1", filepath.Join(root, "out"), digest},
		{"m", "1", ".", digest},
		{"../../m", "1", "out", digest},
		{"m", "1/../../../x", "out", digest},
		{"m", "1/../other-1", "out", digest},
		{"m", "1/..", "out", digest},
		{"m", "1", "out", "../../x"},
	} {
		require.ErrorContains(t, checkout(forged[0], forged[1], forged[2], forged[3]), "leaves its folder", forged)
	}
	var written []string
	require.NoError(t, filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) != ".lock" && filepath.Ext(path) != ".use" {
			written = append(written, path)
		}
		return err
	}))
	require.Equal(t, []string{filepath.Join(cache, "blobs", digest), filepath.Join(cache, "models", "m-1", "lib", "file")}, written)
}
