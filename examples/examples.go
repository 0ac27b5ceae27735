// Package examples puts the example folders into the binary, for `jetinfer init --example`.
// It is not for other programs, and lies here because a package can embed only what is below it.
package examples

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

//go:embed cascade chat digits embeddings generate iris number photos rag
var embedded embed.FS

// Names lists the examples in alphabetical order.
func Names() []string {
	names, _ := fs.Glob(embedded, "*") // The pattern is valid.
	return names
}

// Files returns all that an example needs, by path within its folder.
func Files(name string) (map[string][]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("there is no example %q; %s", name, suggest.Hint(name, Names()))
	}
	files := map[string][]byte{}
	return files, Collect(files, embedded, name, "")
}

// Collect adds the files below root to files, with prefix in place of root.
func Collect(files map[string][]byte, from fs.FS, root, prefix string) error {
	return fs.WalkDir(from, root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path.Join(prefix, name[len(root)+1:])], err = fs.ReadFile(from, name)
		}
		return err
	})
}
