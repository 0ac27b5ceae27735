package python

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/cache"
)

//go:embed host/*.py host/jetinfer_host/*.py
var hostFiles embed.FS

// unpackHost puts the host's files in the cache and returns the script to run.
func unpackHost(ctx context.Context) (string, error) {
	digest := sha256.New()
	err := fs.WalkDir(hostFiles, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := hostFiles.ReadFile(name)
		fmt.Fprintf(digest, "%q %q\n", name, content)
		return err
	})
	if err != nil {
		return "", err
	}
	root, err := cache.Dir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "python", fmt.Sprintf("host-%x", digest.Sum(nil)[:8]))
	if err := cache.Build(ctx, dir, func() error { return os.CopyFS(dir, hostFiles) }); err != nil {
		return "", fmt.Errorf("writing to the cache (set JETINFER_CACHE to a writable folder): %w", err)
	}
	return filepath.Join(dir, "host", "main.py"), nil
}
