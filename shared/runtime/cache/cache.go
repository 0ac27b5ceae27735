// Package cache owns the folder where jetinfer keeps what it can fetch or build
// again: libraries, Python environments and model files.
package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const lockPoll = 50 * time.Millisecond

// Dir returns $JETINFER_CACHE, or else "jetinfer" in the user's cache folder.
func Dir() (string, error) {
	if dir := os.Getenv("JETINFER_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a cache folder (set JETINFER_CACHE): %w", err)
	}
	return filepath.Join(dir, "jetinfer"), nil
}

// Build makes sure that dir holds the whole result of one successful call of
// fill, which gets dir empty. Processes that want the same dir wait for each
// other, and what a failed or killed one left is thrown away. Filling in place,
// with a mark beside it, suits Python environments, which cannot be moved.
func Build(ctx context.Context, dir string, fill func() error) error {
	mark := dir + markSuffix
	if exists(mark) && exists(dir) {
		return nil
	}
	unlock, err := Lock(ctx, dir+LockSuffix)
	if err != nil {
		return err
	}
	defer unlock()
	if exists(mark) && exists(dir) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(mark), os.RemoveAll(dir), os.Mkdir(dir, folderMode)); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return os.WriteFile(mark, nil, fileMode)
}

// Lock waits for a lock that holds across processes and ends with its holder.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return nil, err
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Close() }, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
