package modeldir

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	configName  = "model.yaml"
	onnxEntry   = "model.onnx"
	pythonEntry = "model.py"
	// maxEntries stops a data set or a link to a large tree from being pushed by accident.
	maxEntries = 10_000
)

var (
	digitsPattern  = regexp.MustCompile(`^[0-9]+$`)
	versionPattern = regexp.MustCompile(`^[1-9][0-9]{0,8}$`)
	// configPattern matches model.yaml and the names that it gets by mistake.
	configPattern = regexp.MustCompile(`(?i)^model\.ya?ml(\.txt)?$`)
	// litterPattern matches what editors, interpreters and file managers leave behind.
	litterPattern = regexp.MustCompile(`^(\..*|#.*#|.*~|.*\.(bak|orig|swp|swo)|.*___jb_(tmp|old)___|__pycache__|__MACOSX|(?i:thumbs\.db|desktop\.ini))$`)
)

// entry is a file or folder, with symbolic links followed.
type entry struct {
	name, path string
	// info is nil, and err is set, for one that cannot be read.
	info fs.FileInfo
	err  error
	link bool
}

func (e entry) isDir() bool { return e.info != nil && e.info.IsDir() }

// list returns the entries of dir that may belong to a model, sorted by name.
func list(dir string) ([]entry, error) {
	all, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, item := range all {
		if litterPattern.MatchString(item.Name()) {
			continue
		}
		e := entry{name: item.Name(), path: filepath.Join(dir, item.Name()), link: item.Type()&fs.ModeSymlink != 0}
		e.info, e.err = os.Stat(e.path)
		if e.err != nil && e.link {
			e.err = fmt.Errorf("%s is a link that cannot be followed: %w", e.path, e.err)
		}
		if e.err != nil || e.info.Mode().IsRegular() || (e.isDir() && !isEnvironment(e.path)) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// isEnvironment recognises virtual and conda environments, whatever they are called.
func isEnvironment(dir string) bool {
	return exists(dir, "pyvenv.cfg") || exists(dir, "conda-meta")
}

func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

func isONNX(name string) bool { return strings.EqualFold(path.Ext(name), ".onnx") }

// marksModel reports whether e alone makes its folder a model's.
func marksModel(e entry) bool {
	return !e.isDir() && (e.name == onnxEntry || e.name == pythonEntry || configPattern.MatchString(e.name))
}

// holdsModel reports whether dir or one of its numbered folders has a model's file.
func holdsModel(dir string, versions bool) (bool, error) {
	entries, err := list(dir)
	if err != nil {
		return false, err
	}
	for _, e := range entries {
		if marksModel(e) || (!e.isDir() && isONNX(e.name)) {
			return true, nil
		}
		if versions && e.isDir() && digitsPattern.MatchString(e.name) {
			if holds, err := holdsModel(e.path, false); holds || err != nil {
				return holds, err
			}
		}
	}
	return false, nil
}

// modelDir is the folder of one model.
type modelDir struct {
	name, path string
	// foreign marks one that only Triton would take for a model.
	foreign bool
}

// holdsTritonModel reports whether dir has a config.pbtxt, or a version with a file or folder that Triton looks for.
func holdsTritonModel(dir string) bool {
	entries, _ := list(dir) // holdsModel has read it.
	return slices.ContainsFunc(entries, func(e entry) bool {
		if !e.isDir() || !digitsPattern.MatchString(e.name) {
			return e.name == tritonName
		}
		files, _ := list(e.path)
		return slices.ContainsFunc(files, func(file entry) bool { return file.name == onnxEntry || backendOf(file.name) != "" })
	})
}

// findModels returns dir itself, or those of its subfolders that hold a model.
func findModels(dir string) ([]modelDir, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; give the folder that holds it, whose name is the model's", dir)
	}
	entries, err := list(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	itself := []modelDir{{name: filepath.Base(absolute), path: dir}}
	if slices.ContainsFunc(entries, marksModel) {
		return itself, nil
	}

	var named, numbered, foreign []modelDir
	for _, e := range entries {
		if !e.isDir() || e.name == "lost+found" {
			continue
		}
		// A folder that cannot be read may be a model's. Scanning it reports why.
		if holds, err := holdsModel(e.path, true); !holds && err == nil {
			if holdsTritonModel(e.path) {
				foreign = append(foreign, modelDir{name: e.name, path: e.path, foreign: true})
			}
			continue
		}
		if digitsPattern.MatchString(e.name) {
			numbered = append(numbered, modelDir{name: e.name, path: e.path})
		} else {
			named = append(named, modelDir{name: e.name, path: e.path})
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
		return slices.SortedFunc(slices.Values(append(named, foreign...)), func(a, b modelDir) int { return cmp.Compare(a.name, b.name) }), nil
	case len(numbered) > 0 || slices.ContainsFunc(entries, func(e entry) bool { return !e.isDir() && isONNX(e.name) }):
		return itself, nil
	}
	return foreign, nil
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
	// links are the paths of its symbolic links.
	links []string
}

func misnamedVersion(e entry) error {
	return fmt.Errorf("%s cannot be a version: number versions from 1 to %d, without leading zeros", e.path, maxVersion)
}

type scanner struct {
	layout
	entries int
}

func scanModel(dir string) (layout, error) {
	s := &scanner{layout: layout{top: layer{dir: dir}}}
	if err := s.walk(&s.top, dir, "", nil); err != nil {
		return layout{}, err
	}
	if len(s.versions) == 0 {
		s.versions = []layer{{number: 1, dir: dir}}
	}
	slices.SortFunc(s.versions, func(a, b layer) int { return cmp.Compare(a.number, b.number) })
	return s.layout, nil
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
	entries, err := list(dir)
	if err != nil {
		return err
	}
	if s.entries += len(entries); s.entries > maxEntries {
		return fmt.Errorf("%s has more than %d files and folders (reached in %s); move what the model does not need out of it",
			s.top.dir, maxEntries, dir)
	}
	for _, e := range entries {
		if e.link {
			s.links = append(s.links, e.path)
		}
		switch {
		case e.err != nil:
			err = e.err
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
