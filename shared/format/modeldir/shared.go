package modeldir

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// In a folder of models, the Python files and packages beside the models are shared code. A version gets a copy
// of each one that its entry file imports, directly or through other files, as if that were in its own folder. So
// shared code is stored, digested and watched like the version's other files, and nothing that no model names
// is pushed. Imports are read from the text, since scanning a folder must not run its code.
//
// A model that is pushed alone has the same files, where the folder above it is known to be meant: the import names it,
// as `..common` and `project.common` do, or it is called "models". Any other may be a home folder or /tmp, whose
// numpy.py must not take the place of the library.

// modelsFolder is the usual name of a folder of models.
const modelsFolder = "models"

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

// surroundings is the folder of models that a model is in.
type surroundings struct {
	// name is the folder's own, and evident says that a plain import may mean its code.
	name    string
	evident bool
	// root lists the folder when it is first needed, since most models that are pushed alone need nothing of it.
	root func() *root
}

func (s *scanner) surroundings() surroundings {
	pushed := s.root
	absolute, _ := filepath.Abs(pushed.dir) // findModels has done the same.
	if s.top.dir != pushed.dir {
		return surroundings{name: filepath.Base(absolute), evident: true, root: func() *root { return pushed }}
	}
	dir := filepath.Dir(absolute)
	return surroundings{name: filepath.Base(dir), evident: filepath.Base(dir) == modelsFolder, root: sync.OnceValue(func() *root {
		above, err := openRoot(dir, pushed.readers, pushed.followLinks)
		if err != nil {
			return &root{}
		}
		_, _ = above.findModels() // A folder that cannot be read has no shared code, and the import says what is missing.
		return above
	})}
}

// ownModules returns a version's Python files by module, the names of those modules, and for each file
// whether it is in the version's folder rather than at the top of the model's.
func (s *scanner) ownModules(version *layer) (modules map[string][]entry, own, inVersion map[string]bool) {
	modules, own, inVersion = map[string][]entry{}, map[string]bool{}, map[string]bool{}
	for i, file := range slices.Concat(version.files, s.top.files) {
		if !isPython(file.name) || inVersion[file.name] {
			continue
		}
		inVersion[file.name] = i < len(version.files)
		modules[moduleOf(file.name)], own[moduleOf(file.name)] = append(modules[moduleOf(file.name)], file), true
	}
	return modules, own, inVersion
}

// addShared adds to a version the shared code that it imports. What is imported by the name of the folder
// of models is copied into a folder of that name, which Python then takes for a package.
func (s *scanner) addShared(version *layer) error {
	around := s.surroundings()
	if around.evident && len(around.root().shared) == 0 {
		return nil
	}
	// A module leaves modules once it has been followed.
	modules, own, inVersion := s.ownModules(version)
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
	take := func(prefix, name string) error {
		found, isShared := around.root().shared[name]
		if !isShared || taken[prefix+name] {
			return nil
		}
		taken[prefix+name] = true
		files, err := s.sharedFiles(around.root(), found)
		for i := range files {
			files[i].name = prefix + files[i].name
		}
		version.files = append(version.files, files...)
		pending = append(pending, slices.DeleteFunc(files, func(e entry) bool { return !isPython(e.name) })...)
		return err
	}
	byName := around.name + "/"
	for ; len(pending) > 0; pending = pending[1:] {
		file := pending[0]
		imports, err := readImports(file.path)
		if err != nil {
			return err
		}
		// This many dots lead from the file to the top of the model's folder.
		toTop := strings.Count(file.name, "/") + 1
		below, isBelow := strings.CutPrefix(file.name, byName)
		takenByName := isBelow && taken[byName+moduleOf(below)]
		isShared := takenByName || taken[moduleOf(file.name)]
		for _, imported := range imports {
			name := imported.name
			// `import ranker.helper` may name the model's own package.
			follow(imported.within(s.name))
			switch {
			case takenByName && imported.dots == toTop-1:
				err = take(byName, name)
			case imported.dots > 0 && imported.dots < toTop:
			case own[name] && imported.dots > toTop && !inVersion[file.name] && around.root().shared[name].path != "":
				return fmt.Errorf("%s imports %s, but the model has a %s of its own, and both would have one name; rename one",
					file.path, around.root().shared[name].path, name)
			case own[name]:
				follow(name)
			case imported.dots == 0 && name == around.name && name != s.name && around.root().shared[name].path == "":
				err = take(byName, imported.next)
			case imported.dots == 0 && around.evident, imported.dots > toTop, isShared:
				err = take("", name)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// sharedFiles lists a file, or all of a package. Of a folder without __init__.py it takes only the
// Python files, since a folder such as datasets/ may merely be named like a library that the model imports.
func (s *scanner) sharedFiles(from *root, e entry) ([]entry, error) {
	if !e.isDir() {
		return []entry{e}, cmp.Or(e.err, from.admit(e))
	}
	pushed := s.root
	s.root, s.onlyPython = from, !exists(e.path, packageMarker)
	defer func() { s.root, s.onlyPython = pushed, false }()
	var found layer
	if err := s.walk(&found, e.path, e.name+"/", nil); err != nil || len(found.files) == 0 {
		return nil, err
	}
	return found.files, from.admit(e)
}
