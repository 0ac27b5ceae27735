package checkout_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/serve/replica/checkout"
)

func TestAForgedRecordWritesNothingOutsideItsFolder(t *testing.T) {
	root := t.TempDir()
	cache := filepath.Join(root, "cache")
	t.Setenv("JETINFER_CACHE", cache)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte("text")))
	require.NoError(t, os.MkdirAll(filepath.Join(cache, "blobs"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(cache, "blobs", digest), []byte("text"), 0o600))
	log := slog.New(slog.DiscardHandler)
	catalog, err := registry.Watch(t.Context(), brokertest.Start(t).Conn, log)
	require.NoError(t, err)
	defer catalog.Close()
	store := checkout.New(catalog, log)
	checkout := func(model, revision, path, digest string) error {
		_, err := store.Checkout(t.Context(), &spec.Version{Model: model, Revision: revision, Files: []spec.File{{Path: path, Digest: digest, Size: 4}}})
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
