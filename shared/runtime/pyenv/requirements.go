package pyenv

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	requirementsFile = "requirements.txt"
	maxListSize      = 8 << 20
)

var (
	commentPattern = regexp.MustCompile(`(^|\s)#.*`)
	includePattern = regexp.MustCompile(`^(?:-r|-c|--requirement|--constraint)[\s=]*(.+)`)
	// This option takes a path that may look like a package's name.
	pathOptionPattern = regexp.MustCompile(`^(?:-e|--editable)[\s=]*(.+)`)
	// namePattern finds the package in a requirement, and wheelPattern in a wheel's path or URL.
	namePattern      = regexp.MustCompile(`^\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\s\[(<>=!~;@])`)
	wheelPattern     = regexp.MustCompile(`^(?:\S*/)?(\w[\w.]*)-[^/\s]*\.whl\b`)
	separatorPattern = regexp.MustCompile(`[-_.]+`)
	// A path may follow "name @" and "file:", and come before extras, markers and options.
	pathPattern = regexp.MustCompile(`^(?:[\w.\[\], -]+@\s*)?(?:file:)?([^\s;\[#]*/[^\s;\[#]*|\.|[^\s;\[#]+\.(?:whl|zip|gz))(?:$|[\s;\[#])`)
)

var errOutside = errors.New("the file is outside the model's folder, so replicas do not have it; move it inside")

// manifest is all that an installer reads of a model's folder. The installer works
// on a copy of just this, so the digest is complete and builds leave the folder alone.
type manifest struct {
	folder fs.FS
	// lists holds requirement files by path, as UTF-8 without options, comments or blank lines. It also holds uv's files.
	lists   map[string]string
	options []option
	// files holds the paths of local wheels and sources.
	files map[string]bool
	// names holds the packages that the folder asks for.
	names map[string]bool
	// constraints are lines that include the lists of constraints, from the top of the folder.
	constraints []string
	// installsSelf means that a list asks for the folder itself, as a package.
	installsSelf bool
	// apart means that the lists have hashes, or may have, so that nothing can be added to them.
	apart bool
	// added are jetinfer's own packages, where they cannot go in the list.
	added    []string
	uv       uvProject
	python   choice
	cpuTorch bool
}

func newManifest(folder fs.FS) *manifest {
	return &manifest{folder: folder, lists: map[string]string{}, files: map[string]bool{}, names: map[string]bool{}}
}

func readManifest(requirements Requirements) (*manifest, error) {
	m := newManifest(nil)
	if requirements.Folder != nil {
		m.folder = requirements.Folder
	} else if requirements.Dir != "" {
		m.folder = os.DirFS(requirements.Dir)
	}
	var err error
	m.python.preferred, err = parseRange(requirements.PreferPython)
	err = cmp.Or(err, m.python.require(requirements.Python, "model.yaml or "+VersionFile))
	if err == nil && m.folder != nil {
		err = m.addFolder()
	}
	if err != nil {
		return nil, err
	}
	if requirements.SourcesOnly {
		m.dropRequirements()
	}
	added := slices.DeleteFunc(slices.Clone(requirements.Defaults), func(line string) bool { return m.names[nameOf(line)] })
	added = append(added, requirements.Packages...)
	if m.apart || m.uv.sync {
		m.added, added = added, nil
	}
	m.lists[requirementsFile] += strings.Join(added, "\n")
	m.cpuTorch = requirements.CPUTorch
	return m, nil
}

func (m *manifest) addFolder() error {
	if m.has(requirementsFile) {
		if err := m.addList(requirementsFile); err != nil {
			return err
		}
	}
	return m.addProject()
}

func (m *manifest) has(name string) bool {
	_, err := fs.Stat(m.folder, name)
	return !errors.Is(err, fs.ErrNotExist)
}

func (m *manifest) empty() bool { return !m.listed() && len(m.options) == 0 && m.uv.reason == "" }

// nameOf returns the normalized name of the package that a requirement asks for, or nothing if that takes a build to know.
func nameOf(line string) string {
	match := wheelPattern.FindStringSubmatch(line)
	if match == nil {
		match = namePattern.FindStringSubmatch(line)
	}
	if match == nil {
		return ""
	}
	return strings.ToLower(separatorPattern.ReplaceAllString(match[1], "-"))
}

func (m *manifest) addList(name string) error {
	text, err := readText(m.folder, name)
	if err != nil {
		return err
	}
	return m.addLines(name, text)
}

func (m *manifest) addLines(name, text string) error {
	m.lists[name] += "" // From here on it counts as seen.
	var kept strings.Builder
	for _, line := range logicalLines(text) {
		line = m.takeOptions(name, line)
		if line == "" {
			continue
		}
		if err := m.follow(name, line); err != nil {
			return fmt.Errorf("%s: %q: %w", name, line, err)
		}
		kept.WriteString(line + "\n")
	}
	m.lists[name] += kept.String()
	return nil
}

// logicalLines joins the lines of a list that end in a backslash, and removes comments.
func logicalLines(text string) (lines []string) {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", "", "\\\n", "").Replace(text)) {
		lines = append(lines, strings.TrimSpace(commentPattern.ReplaceAllString(line, "")))
	}
	return lines
}

// follow notes what one line of a list asks for, and adds what it refers to inside the folder.
func (m *manifest) follow(list, line string) error {
	if match := includePattern.FindStringSubmatch(line); match != nil {
		return m.include(list, strings.Trim(match[1], `"'`), strings.HasPrefix(strings.TrimLeft(line, "-"), "c"))
	}
	if name := nameOf(line); name != "" {
		m.names[name] = true
	}
	m.apart = m.apart || strings.Contains(line, "--hash") || line == "--require-hashes"
	match := pathOptionPattern.FindStringSubmatch(line)
	if match == nil {
		match = pathPattern.FindStringSubmatch(line)
	}
	if match == nil || external(match[1]) {
		return nil
	}
	target, _, _ := strings.Cut(strings.Trim(match[1], `"'`), "[")
	m.installsSelf = m.installsSelf || path.Clean(target) == "."
	// Installers resolve some paths from the working folder, and others from the list's.
	m.addFiles(path.Clean(target))
	m.addFiles(path.Join(path.Dir(list), target))
	return nil
}

func (m *manifest) include(list, target string, constrains bool) error {
	if external(target) {
		if constrains {
			m.constraints = append(m.constraints, "-c "+target)
		}
		m.apart = m.apart || !constrains
		m.takeHostOptions(target)
		return nil
	}
	target = path.Join(path.Dir(list), target)
	if !fs.ValidPath(target) {
		return errOutside
	}
	if _, seen := m.lists[target]; seen {
		return nil
	}
	if constrains { // Constraints ask for no package.
		m.constraints = append(m.constraints, "-c "+target)
		names := m.names
		m.names = map[string]bool{}
		defer func() { m.names = names }()
	}
	return m.addList(target)
}

// addFiles adds a file or a tree, and reports whether there is one. A missing one is left for the installer to report.
func (m *manifest) addFiles(root string) (found bool) {
	if folder, ok := m.folder.(Folder); ok {
		for _, name := range folder.Names() {
			if root == "." || name == root || strings.HasPrefix(name, root+"/") {
				m.files[name], found = true, true
			}
		}
		return found
	}
	_ = fs.WalkDir(m.folder, root, func(name string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(m.folder, name); err == nil && info.Mode().IsRegular() {
			m.files[name], found = true, true
		}
		return nil
	})
	return found
}

func external(target string) bool { return path.IsAbs(target) || strings.Contains(target, "://") }

// each visits the lists and files in a fixed order.
func (m *manifest) each(visit func(name string, content io.Reader) error) error {
	for _, name := range slices.Sorted(maps.Keys(m.lists)) {
		if err := visit(name, strings.NewReader(m.lists[name])); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		if _, isList := m.lists[name]; isList {
			continue
		}
		file, err := m.folder.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(visit(name, file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// digest names the environment that the manifest gives on one base interpreter.
func (m *manifest) digest(base basePython) (string, error) {
	all := sha256.New()
	fmt.Fprintf(all, "%q %q\n", base.Path, base.Build)
	if len(m.options)+len(m.added) > 0 || m.cpuTorch {
		fmt.Fprintf(all, "%q %q %t\n", m.options, m.added, m.cpuTorch)
	}
	err := m.each(func(name string, content io.Reader) error {
		one := sha256.New()
		_, err := io.Copy(one, content)
		fmt.Fprintf(all, "%q %x\n", name, one.Sum(nil))
		return err
	})
	return fmt.Sprintf("%x", all.Sum(nil)[:12]), err
}

func (m *manifest) copyTo(dir string) error {
	return m.each(func(name string, content io.Reader) error {
		target := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		file, err := os.Create(target)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
}

// readText lets comments hold any bytes, since they are dropped.
func readText(folder fs.FS, name string) (string, error) {
	file, err := folder.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxListSize+1))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > maxListSize {
		return "", fmt.Errorf("%s is larger than the limit of %d bytes", name, maxListSize)
	}
	text := string(charset.Convert(data))
	for i, line := range strings.Split(text, "\n") {
		if !charset.Valid(commentPattern.ReplaceAllString(line, "")) {
			return "", fmt.Errorf("%s: %w; save the file as UTF-8", name, &charset.Error{Line: i + 1})
		}
	}
	return text, nil
}
