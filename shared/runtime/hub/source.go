package hub

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// All of these become parts of paths in the cache.
var (
	repoPattern   = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern   = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// validRepo also refuses "--", which stands for the slash in the name of a repository's folder.
func validRepo(repo string) bool {
	return repoPattern.MatchString(repo) && !strings.Contains(repo, "--")
}

func validPath(name string) bool {
	return name != "." && fs.ValidPath(name) && filepath.IsLocal(name) && !strings.ContainsAny(name, "\\\x00")
}

// checkFile refuses a file that could lead out of the cache, or could not be verified.
func checkFile(file spec.HubFile) error {
	switch {
	case !validRepo(file.Repo):
		return fmt.Errorf("%q is not a repository's name", file.Repo)
	case !commitPattern.MatchString(file.Commit):
		return fmt.Errorf("%q is not a commit", file.Commit)
	case !validPath(file.RepoPath):
		return fmt.Errorf("%q is not a path inside a repository", file.RepoPath)
	case strings.HasPrefix(file.ETag, "*"):
		return infer.Errorf(infer.Forbidden, "the Hub hides the digest of %q; %s", file.RepoPath, gatedAdvice)
	case !etagPattern.MatchString(file.ETag):
		return fmt.Errorf("the digest of %q is %q, which is neither SHA-256 nor a Git blob id", file.RepoPath, file.ETag)
	case file.Size < 0:
		return fmt.Errorf("the size of %q is %d", file.RepoPath, file.Size)
	}
	return nil
}

// selection is what a source and its globs ask for.
type selection struct {
	repo, revision string
	// file is empty for a whole repository.
	file    string
	include []string
}

func parseSelection(source string, include []string) (selection, error) {
	s := selection{revision: "main", include: include}
	rest, isHub := strings.CutPrefix(source, "hf://")
	// A revision may hold slashes, as in refs/pr/1, and a file's name may hold an @.
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		rest, s.revision = rest[:at], rest[at+1:]
	}
	owner, rest, _ := strings.Cut(rest, "/")
	name, file, _ := strings.Cut(rest, "/")
	s.repo, s.file = owner+"/"+name, file
	if !isHub || !validRepo(s.repo) || !validPath(s.revision) || file != "" && !validPath(strings.TrimSuffix(file, "/")) {
		return s, infer.Errorf(infer.InvalidInput, "write hf://owner/repo/path[@revision] for a file, or hf://owner/repo[@revision] for a repository")
	}
	if file != "" && len(include) > 0 {
		return s, infer.Errorf(infer.InvalidInput, "`include` picks files from a whole repository; remove it, or use hf://%s", s.repo)
	}
	for _, glob := range include {
		if _, err := match(glob, ""); err != nil {
			return s, infer.Errorf(infer.InvalidInput, "include %q: %v", glob, err)
		}
	}
	return s, nil
}

// match follows the Hub's own globs: * also matches slashes, [!a] negates, and
// a final slash takes everything in a folder.
func match(glob, name string) (bool, error) {
	if strings.HasSuffix(glob, "/") {
		glob += "*"
	}
	const slash = "\x00"
	glob = strings.ReplaceAll(strings.ReplaceAll(glob, "/", slash), "[!", "[^")
	return path.Match(glob, strings.ReplaceAll(name, "/", slash))
}

// pick returns the selected files of a commit, sorted by path.
func (s selection) pick(commit string, files listing) ([]spec.HubFile, error) {
	names, err := s.filter(slices.Sorted(maps.Keys(files)))
	if err != nil {
		return nil, err
	}
	picked := make([]spec.HubFile, len(names))
	for i, name := range names {
		picked[i] = files.pin(s.repo, commit, name)
		if err := checkFile(picked[i]); err != nil {
			return nil, err
		}
		if s.file != "" {
			picked[i].Path = path.Base(name)
		}
	}
	return picked, nil
}

func (s selection) filter(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, infer.Errorf(infer.NotFound, "the repository has no files")
	}
	if s.file != "" {
		if slices.Contains(names, s.file) {
			return []string{s.file}, nil
		}
		folder := strings.TrimSuffix(s.file, "/") + "/"
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, folder) }) {
			return nil, infer.Errorf(infer.InvalidInput, "%q is a folder; use hf://%s with `include: [%q]`", s.file, s.repo, folder)
		}
		return nil, infer.Errorf(infer.NotFound, "there is no file %q among %s", s.file, sample(names))
	}
	if len(s.include) == 0 {
		return names, nil
	}
	var picked []string
	for _, glob := range s.include {
		before := len(picked)
		for _, name := range names {
			if ok, _ := match(glob, name); ok {
				picked = append(picked, name)
			}
		}
		if len(picked) == before {
			return nil, infer.Errorf(infer.NotFound, "include %q matches nothing among %s", glob, sample(names))
		}
	}
	slices.Sort(picked)
	return slices.Compact(picked), nil
}

// sample lists the first names, for messages.
func sample(names []string) string {
	const shown = 20
	text := fmt.Sprintf("%q", names[:min(len(names), shown)])
	if len(names) > shown {
		text += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return text
}

// listing holds the files of one commit by path. Its JSON form is the standard cache's.
type listing map[string]entry

type entry struct {
	Size   int64  `json:"size"`
	BlobID string `json:"blob_id"`
	// The rest is set for large files, whose BlobID is that of a pointer.
	SHA256  string `json:"lfs_sha256,omitempty"`
	LFSSize int64  `json:"lfs_size,omitempty"`
	XetHash string `json:"xet_hash,omitempty"`
}

func (l listing) pin(repo, commit, name string) spec.HubFile {
	e := l[name]
	return spec.HubFile{Path: name, Repo: repo, Commit: commit, RepoPath: name, ETag: cmp.Or(e.SHA256, e.BlobID), Size: cmp.Or(e.LFSSize, e.Size)}
}
