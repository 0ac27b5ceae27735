// Package foldertest makes models' folders for tests.
package foldertest

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Files is a folder's contents by their paths.
type Files map[string]string

// With returns a copy in which more are added or replaced.
func (f Files) With(more Files) Files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

// Without returns a copy that lacks a file.
func (f Files) Without(path string) Files {
	rest := maps.Clone(f)
	delete(rest, path)
	return rest
}

// Write returns the path of a temporary folder of the given name, which has the files.
func (f Files) Write(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Mkdir(dir, 0o750))
	for path, content := range f {
		path = filepath.Join(dir, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}
