// Package examples puts the example folders into the binary, for `jetinfer init --example`.
// It is not for other programs, and lies here because a package can embed only what is below it.
package examples

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/jetinfer/jetinfer/shared/suggest"
)

//go:embed cascade digits embeddings generate iris number photos
var embedded embed.FS

// borrowed names an example's symbolic links into digits, which embedding leaves out.
func borrowed(name string) []string {
	switch name {
	case "cascade":
		return []string{"forest", "label", "logistic", "mlp", "pixels", "samples"}
	case "number":
		return []string{"forest", "label", "logistic", "mlp"}
	default:
		return nil
	}
}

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
	if err := Collect(files, embedded, name, ""); err != nil {
		return nil, err
	}
	for _, folder := range borrowed(name) {
		if err := Collect(files, embedded, path.Join("digits", folder), folder); err != nil {
			return nil, err
		}
	}
	return files, nil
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
