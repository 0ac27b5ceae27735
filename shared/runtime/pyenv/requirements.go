package pyenv

import (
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
	// These options take a path that may look like a package's name.
	pathOptionPattern = regexp.MustCompile(`^(?:-f|-e|--find-links|--editable)[\s=]*(.+)`)
	// A path may follow "name @" and "file:", and come before extras, markers and options.
	pathPattern = regexp.MustCompile(`^(?:[\w.\[\], -]+@\s*)?(?:file:)?([^\s;\[#]*/[^\s;\[#]*|\.|[^\s;\[#]+\.(?:whl|zip|gz))(?:$|[\s;\[#])`)
)

// Requirements says what an environment needs besides numpy. The zero value needs nothing more.
type Requirements struct {
	// Dir is a folder whose requirements.txt, if it has one, is installed. That may
	// include other lists and name wheels or source packages inside the folder.
	Dir string
	// Packages are further requirements, such as "tokenizers==0.23.3".
	Packages []string
	// For is the folder of the revision that will run in the environment, where that is not Dir.
	// The environment stays in the cache for as long as that folder does.
	For string
}

// manifest is all that an installer reads of a model's folder. The installer works
// on a copy of just this, so the digest is complete and builds leave the folder alone.
type manifest struct {
	folder fs.FS
	// lists holds requirement files by path, as UTF-8 without comments or blank lines.
	lists map[string]string
	// files holds the paths of local wheels and sources.
	files map[string]bool
}

func readManifest(requirements Requirements) (*manifest, error) {
	m := &manifest{lists: map[string]string{}, files: map[string]bool{}}
	if requirements.Dir != "" {
		m.folder = os.DirFS(requirements.Dir)
		if _, err := fs.Stat(m.folder, requirementsFile); !errors.Is(err, fs.ErrNotExist) {
			if err := m.addList(requirementsFile); err != nil {
				return nil, err
			}
		}
	}
	m.lists[requirementsFile] += strings.Join(requirements.Packages, "\n")
	return m, nil
}

func (m *manifest) empty() bool { return m.lists[requirementsFile] == "" }

func (m *manifest) addList(name string) error {
	text, err := readText(m.folder, name)
	if err != nil {
		return err
	}
	m.lists[name] = ""
	var kept strings.Builder
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", "", "\\\n", "").Replace(text)) {
		line = strings.TrimSpace(commentPattern.ReplaceAllString(line, ""))
		if line == "" {
			continue
		}
		if err := m.follow(name, line); err != nil {
			return fmt.Errorf("%s: %q: %w", name, line, err)
		}
		kept.WriteString(line + "\n")
	}
	m.lists[name] = kept.String()
	return nil
}

// follow adds what one line of a list refers to inside the folder.
func (m *manifest) follow(list, line string) error {
	if match := includePattern.FindStringSubmatch(line); match != nil {
		target := strings.Trim(match[1], `"'`)
		if external(target) {
			return nil
		}
		target = path.Join(path.Dir(list), target)
		if !fs.ValidPath(target) {
			return errors.New("the file is outside the model's folder, so replicas do not have it; move it inside")
		}
		if _, seen := m.lists[target]; seen {
			return nil
		}
		return m.addList(target)
	}
	match := pathOptionPattern.FindStringSubmatch(line)
	if match == nil {
		match = pathPattern.FindStringSubmatch(line)
	}
	if match == nil || external(match[1]) {
		return nil
	}
	target, _, _ := strings.Cut(strings.Trim(match[1], `"'`), "[")
	// Installers resolve some paths from the working folder, and others from the list's.
	m.addFiles(path.Clean(target))
	m.addFiles(path.Join(path.Dir(list), target))
	return nil
}

// addFiles adds a file or a tree. A missing one is left for the installer to report.
func (m *manifest) addFiles(root string) {
	_ = fs.WalkDir(m.folder, root, func(name string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(m.folder, name); err == nil && info.Mode().IsRegular() {
			m.files[name] = true
		}
		return nil
	})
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
