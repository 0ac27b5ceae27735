// Package checkout puts the files of revisions into this host's cache, and takes them out when the mesh has dropped them.
package checkout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

// Cache is one process's access to the model files in this host's cache. It is safe for concurrent use.
type Cache struct {
	catalog *registry.Catalog
	hub     *hub.Client
	log     *slog.Logger
	// released tells Prune that this process has let go of a revision's files.
	released chan struct{}
}

// New returns a Cache that fetches from the catalog's mesh, and from the models' sources.
func New(catalog *registry.Catalog, log *slog.Logger) *Cache {
	return &Cache{catalog: catalog, hub: hub.NewClient(log), log: log, released: make(chan struct{}, 1)}
}

// Checkout returns a folder that holds a version's files. It checks cached files against their digests, and
// fetches those that are missing or damaged. The folder may be evicted at any time unless the caller has called Lock.
func (c *Cache) Checkout(ctx context.Context, v *spec.Version) (string, error) {
	blobs, err := cache.Area(cache.Blobs)
	if err != nil {
		return "", err
	}
	dir, err := checkoutDir(v)
	if err != nil {
		return "", err
	}
	unlock, err := cache.Lock(ctx, dir+cache.LockSuffix)
	if err != nil {
		return "", err
	}
	defer unlock()
	for _, file := range v.Files {
		if err := c.checkOutFile(ctx, blobs, dir, file); err != nil {
			return "", fmt.Errorf("fetching %s: %w", file.Path, err)
		}
	}
	for _, file := range v.HubFiles {
		if err := c.checkOutSource(ctx, blobs, dir, file); err != nil {
			return "", fmt.Errorf("fetching %s: %w", file.Path, err)
		}
	}
	return dir, os.MkdirAll(dir, 0o700)
}

func checkoutDir(v *spec.Version) (string, error) {
	models, err := cache.Area(cache.Models)
	if err != nil {
		return "", err
	}
	return within(models, checkoutName(v))
}

func (c *Cache) checkOutFile(ctx context.Context, blobs, dir string, file spec.File) error {
	blob, err := within(blobs, file.Digest)
	if err != nil {
		return err
	}
	release, err := cache.Use(ctx, blob)
	if err != nil {
		return err
	}
	defer release()
	if err := c.fetch(ctx, blob, file); err != nil {
		return err
	}
	return place(blob, dir, file.Path)
}

func (c *Cache) checkOutSource(ctx context.Context, blobs, dir string, file spec.HubFile) error {
	if file.URL != "" {
		blob, err := within(blobs, file.ETag)
		if err != nil {
			return err
		}
		release, err := cache.Use(ctx, blob)
		if err != nil {
			return err
		}
		defer release()
	}
	blob, err := c.hub.Fetch(ctx, file)
	if err != nil {
		return err
	}
	return place(blob, dir, file.Path)
}

// fetch makes blob a verified copy of file's content.
func (c *Cache) fetch(ctx context.Context, blob string, file spec.File) error {
	if registry.Matches(blob, file) {
		return nil
	}
	unlock, err := cache.Lock(ctx, blob+cache.LockSuffix)
	if err != nil {
		return err
	}
	defer unlock()
	if registry.Matches(blob, file) {
		return nil
	}
	return writeWhole(blob, func(to io.Writer) error { return c.catalog.Download(ctx, file, to) })
}

// place makes blob appear at path in dir. It links where it can and otherwise
// copies, since ONNX Runtime refuses weights behind a symbolic link.
func place(blob, dir, path string) error {
	target, err := within(dir, path)
	if err != nil {
		return err
	}
	blob, err = filepath.EvalSymlinks(blob)
	if err != nil {
		return err
	}
	source, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer source.Close()
	want, err := source.Stat()
	if err != nil {
		return err
	}
	if have, err := os.Stat(target); err == nil && (os.SameFile(have, want) || isCopy(have, want)) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), os.RemoveAll(target)); err != nil {
		return err
	}
	if os.Link(blob, target) == nil {
		return nil
	}
	err = writeWhole(target, func(to io.Writer) error {
		_, err := io.Copy(to, source)
		return err
	})
	if err != nil {
		return err
	}
	return os.Chtimes(target, time.Time{}, want.ModTime())
}

func isCopy(have, want os.FileInfo) bool {
	return have.Size() == want.Size() && have.ModTime().Equal(want.ModTime())
}

// writeWhole makes a read-only file appear at path only once write has succeeded. The caller holds a lock on path.
func writeWhole(path string, write func(io.Writer) error) error {
	partial := path + cache.PartialSuffix
	defer os.Remove(partial)
	_ = os.Remove(partial) // A killed process may have left one, which is read-only.
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

// within takes only clean paths, since one with ".." may stay in dir and yet lead to another model's files.
func within(dir, path string) (string, error) {
	if !filepath.IsLocal(path) || !fs.ValidPath(path) || path == "." {
		return "", fmt.Errorf("path %q leaves its folder", path)
	}
	return filepath.Join(dir, filepath.FromSlash(path)), nil
}
