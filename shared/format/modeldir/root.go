package modeldir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// litterPattern matches what editors, interpreters and file managers leave behind.
	litterPattern = regexp.MustCompile(`^(\..*|#.*#|.*~|.*\.(bak|orig|swp|swo)|.*___jb_(tmp|old)___|__pycache__|__MACOSX|(?i:thumbs\.db|desktop\.ini))$`)
	// volumePattern matches the dated folder in which Kubernetes keeps a volume's files. What
	// the volume shows are links to them, by way of a link named ..data.
	volumePattern = regexp.MustCompile(`^\.\.\d[\d_.]*$`)
)

// root is the folder that is pushed. It decides which of the files below it a push may take.
type root struct {
	// dir is as the user gave it, and real is absolute and has no links.
	dir, real   string
	followLinks bool
	ignores     *ignores
	readers     Readers
	// shared has the code beside the models of a folder of them, by the name that imports it.
	shared map[string]entry
}

func openRoot(dir string, readers Readers, followLinks bool) (*root, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; give the folder that holds it, whose name is the model's", dir)
	}
	resolved, err := realPath(dir)
	if err != nil {
		return nil, fmt.Errorf("reading models: %w", err)
	}
	return &root{dir: dir, real: resolved, followLinks: followLinks, ignores: newIgnores(dir), readers: readers}, nil
}

// entry is a file or folder, with symbolic links followed.
type entry struct {
	name, path string
	// info is nil, and err is set, for one that cannot be read.
	info fs.FileInfo
	err  error
	link bool
	// ignored marks a model.yaml or config.pbtxt that a pattern matches. It still counts where it
	// configures a model, or a pattern such as * would change the model's answers.
	ignored bool
}

func (e entry) isDir() bool { return e.info != nil && e.info.IsDir() }

// list returns the entries of dir that may belong to a model, sorted by name.
func (r *root) list(dir string) ([]entry, error) {
	all, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	names, err := r.namesOf(dir)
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
		for _, name := range names {
			ignored, err := r.ignores.match(filepath.Join(name, e.name), e.isDir())
			if err != nil {
				return nil, err
			}
			e.ignored = e.ignored || ignored
		}
		if e.ignored && (e.isDir() || e.name != configName && e.name != tritonName) {
			continue
		}
		if e.err != nil || e.info.Mode().IsRegular() || (e.isDir() && !isEnvironment(e.path)) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// namesOf returns the names under which patterns apply to what is in dir. A folder that was
// reached through a link has two, so that the link does not bring back what is ignored at its target.
func (r *root) namesOf(dir string) ([]string, error) {
	listed, _ := nameWithin(r.dir, dir)
	resolved, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	name, inside := r.nameOf(resolved)
	if !inside || name == listed {
		return []string{listed}, nil
	}
	left, err := r.leavesOut(name)
	if left || err != nil { // Only --follow-links leads into such a folder, and asks for its files.
		return []string{listed}, err
	}
	return []string{listed, name}, nil
}

// nameOf returns the name by which the user knows a real path, if that is inside the root.
func (r *root) nameOf(path string) (name string, inside bool) {
	name, inside = nameWithin(r.real, path)
	parts := strings.Split(name, "/")
	// The last name stays, since a link to a volume's dated folder itself is none of Kubernetes' making.
	folders := slices.DeleteFunc(slices.Clone(parts[:len(parts)-1]), volumePattern.MatchString)
	return filepath.Join(append(folders, parts[len(parts)-1])...), inside
}

// leavesOut reports whether a name within the root, or a folder above it, is one that a push passes over.
func (r *root) leavesOut(name string) (bool, error) {
	if name == "." {
		return false, nil
	}
	for above := name; above != "."; above = filepath.Dir(above) {
		if litterPattern.MatchString(filepath.Base(above)) || isEnvironment(filepath.Join(r.real, above)) {
			return true, nil
		}
	}
	info, err := os.Stat(filepath.Join(r.real, name))
	isDir := err == nil && info.IsDir()
	if base := filepath.Base(name); !isDir && (base == configName || base == tritonName) {
		return r.leavesOut(filepath.Dir(name))
	}
	return r.ignores.match(name, isDir)
}

// admit refuses a link that must not be followed.
func (r *root) admit(e entry) error {
	if !e.link || r.followLinks {
		return nil
	}
	return r.checkLink(e)
}

// isEnvironment recognises virtual and conda environments, whatever they are called.
func isEnvironment(dir string) bool {
	return exists(dir, "pyvenv.cfg") || exists(dir, "conda-meta")
}

func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}
