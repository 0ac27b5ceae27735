package modeldir

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// file is one file of a version: either local, or at a source.
type file struct {
	local string
	hub   *spec.HubFile
	// own marks a file that the version brings, rather than shares with the others.
	own bool
}

// FileSet is a version's folder as a replica will see it. As an fs.FS it opens
// files only, and downloads a Hub file when that is opened.
type FileSet struct {
	byName map[string]file
	hub    Hub
	// ctx is kept because fs.FS takes none.
	ctx context.Context
}

func newFileSet(ctx context.Context, hub Hub, shared, own []entry) *FileSet {
	s := &FileSet{byName: map[string]file{}, hub: hub, ctx: ctx}
	for _, e := range shared {
		s.byName[e.name] = file{local: e.path}
	}
	for _, e := range own {
		s.byName[e.name] = file{local: e.path, own: true}
	}
	return s
}

// Names lists the files by their paths in the folder, sorted.
func (s *FileSet) Names() []string { return slices.Sorted(maps.Keys(s.byName)) }

// Has reports whether there is such a file.
func (s *FileSet) Has(name string) bool {
	_, ok := s.byName[name]
	return ok
}

// Keep leaves all other files out of the version, so that they are neither stored nor downloaded.
func (s *FileSet) Keep(wanted func(name string) bool) {
	maps.DeleteFunc(s.byName, func(name string, _ file) bool { return !wanted(name) })
}

// Open implements fs.FS.
func (s *FileSet) Open(name string) (fs.File, error) {
	local, err := s.LocalPath(name)
	if err != nil {
		return nil, err
	}
	opened, err := os.Open(local)
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// Stat implements fs.StatFS, so that asking whether a Hub file exists downloads nothing.
func (s *FileSet) Stat(name string) (fs.FileInfo, error) {
	if f := s.byName[name]; f.hub != nil {
		return hubFileInfo{f.hub}, nil
	}
	local, err := s.LocalPath(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(local)
}

type hubFileInfo struct{ file *spec.HubFile }

func (i hubFileInfo) Name() string     { return path.Base(i.file.Path) }
func (i hubFileInfo) Size() int64      { return i.file.Size }
func (hubFileInfo) Mode() fs.FileMode  { return 0o444 }
func (hubFileInfo) ModTime() time.Time { return time.Time{} }
func (hubFileInfo) IsDir() bool        { return false }
func (hubFileInfo) Sys() any           { return nil }

// LocalPath says where a file is on this machine, and downloads it first if it is on the Hub.
func (s *FileSet) LocalPath(name string) (string, error) {
	f, ok := s.byName[name]
	switch {
	case !ok:
		return "", &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	case f.hub != nil:
		return s.hub.Fetch(s.ctx, *f.hub)
	}
	return f.local, nil
}

// require returns the name of the file that a key gives, in its plain form.
func (s *FileSet) require(key []string, name string) (string, error) {
	clean := spec.FileName(name, s)
	if s.Has(clean) {
		return clean, nil
	}
	hint := ""
	if nearest, ok := suggest.Nearest(clean, s.Names()); ok {
		hint = fmt.Sprintf("; did you mean %q?", nearest)
	}
	return "", failf(key, "names %q, which is not a file in the model's folder%s", name, hint)
}

// addSources pins the files that `source` names. include applies to whole repositories.
func (s *FileSet) addSources(sources, include []string, own bool) error {
	if len(include) > 0 && !slices.ContainsFunc(sources, isRepository) {
		return failf(at("include"), "picks files of a whole repository, so it needs a source such as hf://owner/repo or s3://bucket/prefix/")
	}
	for i, source := range sources {
		key := at("source", strconv.Itoa(i))
		fail := func(format string, args ...any) error {
			return &spec.FieldError{Path: key, Message: "source: " + fmt.Sprintf(format, args...)}
		}
		if s.hub == nil {
			return fail("%s cannot be read, since no Hub is set up", spec.PublicSource(source))
		}
		var globs []string
		if isRepository(source) {
			globs = include
		}
		pinned, err := s.hub.Resolve(s.ctx, source, globs)
		if err != nil {
			return fail("%v", err)
		}
		for _, hubFile := range pinned {
			if other, taken := s.byName[hubFile.Path]; taken && (other.hub == nil || *other.hub != hubFile) {
				return fail("%s would put a file at %q, where there is already %v; remove one, or narrow the source with include",
					spec.PublicSource(source), hubFile.Path, other)
			}
			s.byName[hubFile.Path] = file{hub: &hubFile, own: own}
		}
	}
	return nil
}

// checkFolders refuses a name that is a file in one layer or source and a folder in another.
func (s *FileSet) checkFolders() error {
	for _, name := range s.Names() {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if s.Has(dir) {
				return fmt.Errorf("%q cannot be both a file (%v) and a folder (for %v); rename one", dir, s.byName[dir], s.byName[name])
			}
		}
	}
	return nil
}

func (f file) String() string {
	if f.hub != nil {
		return f.hub.Source()
	}
	return f.local
}

// isRepository tells hf://owner/repo[@revision] from a source with a path. A revision may have slashes.
// Only the bucket knows whether an s3:// source is a folder.
func isRepository(source string) bool {
	if strings.HasPrefix(source, "s3://") || strings.HasPrefix(source, "https://") {
		return strings.HasPrefix(source, "s3://")
	}
	location, _, _ := strings.Cut(strings.TrimPrefix(source, "hf://"), "@")
	return strings.Count(strings.TrimRight(location, "/"), "/") <= 1
}
