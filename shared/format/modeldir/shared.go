package modeldir

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// In a folder of models, the Python files and packages beside the models are shared code. A version gets a copy
// of each one that its entry file imports, directly or through other files, as if that were in its own folder. So
// shared code is stored, digested and watched like the version's other files, and nothing that no model names
// is pushed. Imports are read from the text, since scanning a folder must not run its code.

const packageMarker = "__init__.py"

func isPython(name string) bool { return path.Ext(name) == ".py" }

// moduleOf returns the name under which a file is imported, or that of the folder at the top that holds it.
func moduleOf(file string) string {
	top, _, _ := strings.Cut(file, "/")
	return strings.TrimSuffix(top, ".py")
}

// sharedCode returns, by the name that imports them, the entries of the root that are not models.
func sharedCode(entries []entry, models []modelDir) map[string]entry {
	shared := map[string]entry{}
	for _, e := range entries {
		if slices.ContainsFunc(models, func(model modelDir) bool { return model.name == e.name }) {
			continue
		}
		name := moduleOf(e.name)
		// As in Python, a package comes before a file, and a file before a plain folder. Folders are listed first.
		if other, taken := shared[name]; e.isDir() || isPython(e.name) && (!taken || !exists(other.path, packageMarker)) {
			shared[name] = e
		}
	}
	return shared
}

// addShared adds to a version the shared code that it imports.
func (s *scanner) addShared(version *layer) error {
	if len(s.root.shared) == 0 {
		return nil
	}
	// modules has the Python files that are not followed yet, and own the names that the version has itself.
	modules, own := map[string][]entry{}, map[string]bool{}
	inVersion := map[string]bool{}
	for i, file := range slices.Concat(version.files, s.top.files) {
		if !isPython(file.name) || inVersion[file.name] {
			continue
		}
		inVersion[file.name] = i < len(version.files)
		modules[moduleOf(file.name)], own[moduleOf(file.name)] = append(modules[moduleOf(file.name)], file), true
	}
	var pending []entry
	follow := func(name string) {
		pending = append(pending, modules[name]...)
		delete(modules, name)
	}
	for _, name := range s.root.readers.entries() {
		if isPython(name) && own[moduleOf(name)] {
			follow(moduleOf(name))
			follow(moduleOf(packageMarker))
		}
	}
	taken := map[string]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		file := pending[0]
		imports, err := readImports(file.path)
		if err != nil {
			return err
		}
		// This many dots lead from the file to the top of the model's folder.
		toTop := strings.Count(file.name, "/") + 1
		for _, imported := range imports {
			name := imported.name
			found, isShared := s.root.shared[name]
			// `import ranker.helper` may name the model's own package.
			follow(imported.within(s.name))
			switch {
			case imported.dots > 0 && imported.dots < toTop:
			case own[name] && isShared && imported.dots > toTop && !inVersion[file.name]:
				return fmt.Errorf("%s imports %s, but the model has a %s of its own, and both would have one name; rename one", file.path, found.path, name)
			case own[name]:
				follow(name)
			case isShared && !taken[name] && (imported.dots != toTop || taken[moduleOf(file.name)]):
				taken[name] = true
				files, err := s.sharedFiles(found)
				if err != nil {
					return err
				}
				version.files = append(version.files, files...)
				pending = append(pending, slices.DeleteFunc(files, func(e entry) bool { return !isPython(e.name) })...)
			}
		}
	}
	return nil
}

// sharedFiles lists a file, or all of a package. Of a folder without __init__.py it takes only the
// Python files, since a folder such as datasets/ may merely be named like a library that the model imports.
func (s *scanner) sharedFiles(e entry) ([]entry, error) {
	if !e.isDir() {
		return []entry{e}, cmp.Or(e.err, s.root.admit(e))
	}
	s.onlyPython = !exists(e.path, packageMarker)
	defer func() { s.onlyPython = false }()
	var found layer
	if err := s.walk(&found, e.path, e.name+"/", nil); err != nil || len(found.files) == 0 {
		return nil, err
	}
	return found.files, s.root.admit(e)
}
