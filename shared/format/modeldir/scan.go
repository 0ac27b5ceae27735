package modeldir

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

const (
	configName = "model.yaml"
	// maxEntries stops a data set or a link to a large tree from being pushed by accident.
	maxEntries = 10_000
)

var (
	digitsPattern  = regexp.MustCompile(`^[0-9]+$`)
	versionPattern = regexp.MustCompile(`^[1-9][0-9]{0,8}$`)
	// configPattern matches model.yaml and the names that it gets by mistake.
	configPattern = regexp.MustCompile(`(?i)^model\.ya?ml(\.txt)?$`)
)

// marksModel reports whether e alone makes its folder a model's.
func (r *root) marksModel(e entry) bool {
	return !e.isDir() && (slices.Contains(r.readers.entries(), e.name) || configPattern.MatchString(e.name) || r.readers.mark(e.path))
}

// mayBeModel reports whether e is a file of a kind that some runtime loads.
func (r *root) mayBeModel(e entry) bool { return !e.isDir() && r.readers.knowsExtension(e.name) }

// holdsModel reports whether dir or one of its numbered folders has a model's file.
func (r *root) holdsModel(dir string, versions bool) (bool, error) {
	entries, err := r.list(dir)
	if err != nil {
		return false, err
	}
	for _, e := range entries {
		if r.marksModel(e) || r.mayBeModel(e) {
			return true, nil
		}
		if versions && e.isDir() && digitsPattern.MatchString(e.name) {
			if holds, err := r.holdsModel(e.path, false); holds || err != nil {
				return holds, err
			}
		}
	}
	return false, nil
}

// modelDir is the folder of one model.
type modelDir struct {
	entry
	// foreign marks one that only Triton would take for a model.
	foreign bool
}

// holdsTritonModel reports whether dir has a config.pbtxt, even in a version, or a version with a file or folder that Triton looks for.
func (r *root) holdsTritonModel(dir string) bool {
	entries, _ := r.list(dir) // holdsModel has read it.
	return slices.ContainsFunc(entries, func(e entry) bool {
		if !e.isDir() || !digitsPattern.MatchString(e.name) {
			return e.name == tritonName
		}
		files, _ := r.list(e.path)
		return slices.ContainsFunc(files, func(file entry) bool {
			return file.name == tritonName || file.name == onnxEntry || backendOf(file.name) != ""
		})
	})
}

// findModels returns the root itself, or those of its subfolders that hold a model. It also sets r.shared.
func (r *root) findModels() ([]modelDir, error) {
	dir := r.dir
	entries, err := r.list(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	itself := []modelDir{{entry: entry{name: filepath.Base(absolute), path: dir}}}
	if slices.ContainsFunc(entries, r.marksModel) {
		return itself, nil
	}

	var named, numbered, foreign []modelDir
	for _, e := range entries {
		if !e.isDir() || e.name == "lost+found" {
			continue
		}
		// A folder that cannot be read may be a model's. Scanning it reports why.
		if holds, err := r.holdsModel(e.path, true); !holds && err == nil {
			if r.holdsTritonModel(e.path) {
				foreign = append(foreign, modelDir{entry: e, foreign: true})
			}
			continue
		}
		if digitsPattern.MatchString(e.name) {
			numbered = append(numbered, modelDir{entry: e})
		} else {
			named = append(named, modelDir{entry: e})
		}
	}
	configured := slices.ContainsFunc(entries, func(e entry) bool { return e.name == tritonName })
	switch {
	case configured && (len(named) == 0 || len(numbered) > 0):
		return itself, nil
	case len(named) > 0 && len(numbered) > 0:
		return nil, fmt.Errorf("%s could be one model with version %s/, or a folder of models such as %s/: add a %s to make it one model, or rename %s/",
			dir, numbered[0].name, named[0].name, configName, numbered[0].name)
	case len(named) > 0:
		named = append(named, r.savedBeside(entries, slices.Concat(named, foreign), Strong)...)
		models := slices.SortedFunc(slices.Values(append(named, foreign...)), func(a, b modelDir) int { return cmp.Compare(a.name, b.name) })
		r.shared = sharedCode(entries, models)
		return models, nil
	case len(numbered) > 0 || slices.ContainsFunc(entries, r.mayBeModel):
		return itself, nil
	}
	return r.findSaved(itself, entries, foreign), nil
}

// layer is the top of a model's folder, or one of its version folders.
type layer struct {
	// number is 0 for the top.
	number int
	dir    string
	// config is nil without a model.yaml.
	config *entry
	// files are named by their path below dir, with forward slashes.
	files []entry
}

// layout is everything that is read of one model.
type layout struct {
	top layer
	// versions rise. Without version folders there is an empty one, numbered 1.
	versions []layer
	// misnamed are the numbered folders that cannot be versions.
	misnamed []entry
}

func misnamedVersion(e entry) error {
	return fmt.Errorf("%s cannot be a version: number versions from 1 to %d, without leading zeros", e.path, maxVersion)
}

type scanner struct {
	layout
	root    *root
	entries int
	// name is the model's.
	name string
	// onlyPython makes walk pass over other files.
	onlyPython bool
}

func (r *root) scanModel(found modelDir) (layout, error) {
	if err := r.admit(found.entry); err != nil {
		return layout{}, err
	}
	dir := found.path
	s := &scanner{layout: layout{top: layer{dir: dir}}, root: r, name: found.name}
	if err := s.walk(&s.top, dir, "", nil); err != nil {
		return layout{}, err
	}
	if len(s.versions) == 0 {
		s.versions = []layer{{number: 1, dir: dir}}
	}
	slices.SortFunc(s.versions, func(a, b layer) int { return cmp.Compare(a.number, b.number) })
	for i := range s.versions {
		if err := s.addShared(&s.versions[i]); err != nil {
			return layout{}, err
		}
	}
	err := s.addRequirements()
	return s.layout, err
}

// walk adds what is under dir to a layer. parents are the folders that led here.
func (s *scanner) walk(into *layer, dir, prefix string, parents []fs.FileInfo) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return fmt.Errorf("%s leads back to a folder that contains it; remove the symbolic link", dir)
	}
	parents = append(slices.Clip(parents), info)
	entries, err := s.root.list(dir)
	if err != nil {
		return err
	}
	if s.onlyPython {
		entries = slices.DeleteFunc(entries, func(e entry) bool { return !e.isDir() && !isPython(e.name) })
	}
	s.entries += len(entries)
	if s.entries > maxEntries {
		return fmt.Errorf("%s has more than %d files and folders (reached in %s); move what the model does not need out of it, or list that in %s",
			s.top.dir, maxEntries, dir, ignoreName)
	}
	for _, e := range entries {
		if e.ignored && prefix != "" {
			continue
		}
		err := e.err
		if err == nil {
			err = s.root.admit(e)
		}
		switch {
		case err != nil:
		case e.isDir() && into.number == 0 && prefix == "" && digitsPattern.MatchString(e.name):
			err = s.walkVersion(e, parents)
		case e.isDir():
			err = s.walk(into, e.path, prefix+e.name+"/", parents)
		case prefix == "" && e.name == configName:
			into.config = &e
		case prefix == "" && configPattern.MatchString(e.name):
			err = fmt.Errorf("%s is not read; rename it to %s", e.path, configName)
		default:
			e.name = prefix + e.name
			into.files = append(into.files, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) walkVersion(e entry, parents []fs.FileInfo) error {
	number, err := strconv.Atoi(e.name)
	if err != nil || !versionPattern.MatchString(e.name) {
		s.misnamed = append(s.misnamed, e)
		return nil
	}
	version := layer{number: number, dir: e.path}
	if err := s.walk(&version, e.path, "", parents); err != nil {
		return err
	}
	s.versions = append(s.versions, version)
	return nil
}
