package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	folderMode = 0o700
	fileMode   = 0o600
)

// The areas of the cache that hold models' files, or what was made from them.
const (
	// Models has a folder for each revision.
	Models = "models"
	// Blobs has those folders' files by digest.
	Blobs = "blobs"
	// Python has environments.
	Python = "python"
)

// Area returns the folder of one area, which it makes if need be, and closes all areas to other users.
// The cache's own folder keeps the mode that it has, since it may be a mounted volume or a home folder.
func Area(name string) (string, error) {
	root, err := Dir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, name)
	if err := os.MkdirAll(dir, folderMode); err != nil {
		return "", fmt.Errorf("writing to the cache (set JETINFER_CACHE to a writable folder): %w", err)
	}
	return dir, Protect()
}

// Protect closes the areas that exist to other users.
func Protect() error {
	root, err := Dir()
	if err != nil {
		return err
	}
	for _, name := range []string{Models, Blobs, Python} {
		dir := filepath.Join(root, name)
		info, err := os.Stat(dir)
		if err == nil && info.Mode().Perm()&^folderMode != 0 {
			err = os.Chmod(dir, folderMode)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot close the cache to other users; set JETINFER_CACHE to a folder of this user's own: %w", err)
		}
	}
	return nil
}
