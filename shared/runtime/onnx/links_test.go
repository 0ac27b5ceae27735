package onnx_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// place copies a fixture into store, and links to it from dir.
func place(t *testing.T, name, store, dir string, link func(from, to string) error) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	blob := filepath.Join(store, "blob-"+name)
	require.NoError(t, os.WriteFile(blob, data, 0o444))
	require.NoError(t, link(blob, filepath.Join(dir, name)))
}

func TestExternalWeights(t *testing.T) {
	load(t, "external") // finds the library before the cache moves
	for name, c := range map[string]struct {
		model, weights func(from, to string) error
		apart          bool
	}{
		"files":                        {os.Rename, os.Rename, false},
		"hard links":                   {os.Link, os.Link, false},
		"symbolic links":               {os.Symlink, os.Symlink, false},
		"symbolic links to two places": {os.Symlink, os.Symlink, true},
		"symbolic link to the model":   {os.Symlink, os.Link, false},
		"symbolic link to the weights": {os.Link, os.Symlink, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir, store, cache := t.TempDir(), t.TempDir(), t.TempDir()
			t.Setenv("JETINFER_CACHE", cache)
			place(t, "external.onnx", store, dir, c.model)
			if c.apart {
				store = t.TempDir()
			}
			place(t, "external.bin", store, dir, c.weights)
			outputs := run(t, loadFrom(t, version(t, "external"), dir, 1)[0], vector[int64]("x", 1, 1023))
			require.Equal(t, []float32{3, 3069}, tensor.Values[float32](outputs[0]))
			left, err := os.ReadDir(cache)
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestMissingWeights(t *testing.T) {
	dir := t.TempDir()
	place(t, "external.onnx", t.TempDir(), dir, os.Rename)
	_, err := onnx.Load(t.Context(), version(t, "external"), dir, 1, logger(t))
	require.ErrorContains(t, err, `external.onnx keeps weights in "external.bin"`)
}
