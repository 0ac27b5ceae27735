package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jetinfer/jetinfer/shared/cache"
	"github.com/jetinfer/jetinfer/shared/hub"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// sweepAge protects the files of a push that has uploaded them and not yet stored its record.
const sweepAge = time.Hour

// Upload stores the local file at path as file's content, unless the mesh has it already.
func (r *Registry) Upload(ctx context.Context, file spec.File, path string) error {
	if stored, err := r.files.Has(ctx, file.Digest, file.Size); stored || err != nil {
		return err
	}
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := r.files.Put(ctx, file.Digest, content, file.Size); err != nil {
		return fmt.Errorf("uploading %s: %w", path, err)
	}
	if !matches(path, file) {
		r.files.Delete(ctx, file.Digest, file.Size)
		return fmt.Errorf("%s changed while it was being pushed; push again", path)
	}
	return nil
}

// SweepFiles deletes stored files that no record refers to.
func (r *Registry) SweepFiles(ctx context.Context) error {
	records, err := r.All(ctx)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, record := range records {
		for _, model := range record.States() {
			for _, v := range model.Versions {
				for _, file := range v.Files {
					used[file.Digest] = true
				}
			}
		}
	}
	return r.files.Sweep(ctx, sweepAge, func(digest string) bool { return used[digest] })
}

// Checkout returns a folder in this host's cache that holds a version's files. It
// checks cached files against their digests, and fetches those that are missing or damaged.
func (r *Registry) Checkout(ctx context.Context, v *spec.Version, hubClient *hub.Client) (string, error) {
	root, err := cache.Dir()
	if err != nil {
		return "", err
	}
	dir, err := within(filepath.Join(root, "models"), v.Model+"-"+v.Revision)
	if err != nil {
		return "", err
	}
	unlock, err := cache.Lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	for _, file := range v.Files {
		blob, err := r.fetch(ctx, filepath.Join(root, "blobs"), file)
		if err == nil {
			err = place(blob, dir, file.Path)
		}
		if err != nil {
			return "", fmt.Errorf("fetching %s: %w", file.Path, err)
		}
	}
	for _, file := range v.HubFiles {
		blob, err := hubClient.Fetch(ctx, file)
		if err == nil {
			err = place(blob, dir, file.Path)
		}
		if err != nil {
			return "", fmt.Errorf("fetching %s: %w", file.Path, err)
		}
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// fetch returns the path of a verified copy of file's content.
func (r *Registry) fetch(ctx context.Context, blobs string, file spec.File) (string, error) {
	blob, err := within(blobs, file.Digest)
	if err != nil || matches(blob, file) {
		return blob, err
	}
	unlock, err := cache.Lock(ctx, blob+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if matches(blob, file) {
		return blob, nil
	}
	return blob, writeWhole(blob, func(to io.Writer) error {
		digest := sha256.New()
		if err := r.files.Get(ctx, file.Digest, file.Size, io.MultiWriter(to, digest)); err != nil {
			return err
		}
		if got := hex.EncodeToString(digest.Sum(nil)); got != file.Digest {
			return fmt.Errorf("the stored file has digest %s, expected %s", got, file.Digest)
		}
		return nil
	})
}

// place makes blob appear at path in dir. It links where it can and otherwise
// copies, since ONNX Runtime refuses weights behind a symbolic link.
func place(blob, dir, path string) error {
	target, err := within(dir, path)
	if err != nil {
		return err
	}
	if blob, err = filepath.EvalSymlinks(blob); err != nil {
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
	if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.RemoveAll(target)); err != nil {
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
	partial := path + ".partial"
	defer os.Remove(partial)
	_ = os.Remove(partial) // A killed process may have left one, which is read-only.
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func matches(path string, file spec.File) bool {
	content, err := os.Open(path)
	if err != nil {
		return false
	}
	defer content.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, content)
	return err == nil && hex.EncodeToString(digest.Sum(nil)) == file.Digest
}

// within takes only clean paths, since one with ".." may stay in dir and yet lead to another model's files.
func within(dir, path string) (string, error) {
	if !filepath.IsLocal(path) || !fs.ValidPath(path) || path == "." {
		return "", fmt.Errorf("path %q leaves its folder", path)
	}
	return filepath.Join(dir, filepath.FromSlash(path)), nil
}
