package pyenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

const (
	// BundleLocks is the folder of a bundle that has each Lock under its Name.
	BundleLocks = "locks"
	// bundleEnvironments has what was built from them.
	bundleEnvironments = "environments"
	// lockFile is the copy that an installer reads. Like heldFile, it is no name of a model's.
	lockFile   = ".lock.txt"
	lockHeader = "# Python "
)

// localVersionPattern finds the part of a version that names a build, such as PyTorch's +cpu.
var localVersionPattern = regexp.MustCompile(`\+[\w.]+`)

var errOnlyHere = errors.New("which an image does not have; move that into the model's folder")

// Lock is the exact packages that some Requirements have led to on this host.
type Lock struct {
	// Name depends on the requirements alone, so it is the same on every host.
	Name string
	// Python is a series, such as "3.12".
	Python string
	// Text is a list of constraints.
	Text string
}

type lockRecorderKey struct{}

// RecordLocks returns a context under which Interpreter tells record of each environment that it returns.
func RecordLocks(ctx context.Context, record func(Lock)) context.Context {
	return context.WithValue(ctx, lockRecorderKey{}, record)
}

func (m *manifest) lockName() (string, error) {
	digest, err := m.digest(basePython{})
	return digest + ".txt", err
}

// recordLock serves RecordLocks.
func (m *manifest) recordLock(ctx context.Context, base basePython, environment string) error {
	record, asked := ctx.Value(lockRecorderKey{}).(func(Lock))
	if !asked {
		return nil
	}
	name, err := m.lockName()
	if err != nil {
		return err
	}
	lines, err := lockLines(environment)
	if err != nil {
		return err
	}
	series := base.Version.series()
	record(Lock{Name: name, Python: series, Text: lockHeader + series + "\n" + strings.Join(lines, "\n") + "\n"})
	return nil
}

// lockLines has a line for each package of an environment. A commit can only be a comment, since a constraint cannot move a requirement's URL.
func lockLines(environment string) ([]string, error) {
	sites, _ := filepath.Glob(filepath.Join(environment, "lib", "python*", "site-packages"))
	if len(sites) == 0 {
		return nil, fmt.Errorf("%s has no folder of packages", environment)
	}
	resolved, err := filepath.EvalSymlinks(environment)
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, pin := range (&build{site: sites[0]}).installedPins() {
		var origin struct {
			URL string `json:"url"`
			VCS struct {
				Commit string `json:"commit_id"`
			} `json:"vcs_info"`
		}
		// A package from an index has no such file.
		text, _ := os.ReadFile(filepath.Join(sites[0], strings.Replace(pin, "==", "-", 1)+".dist-info", "direct_url.json"))
		_ = json.Unmarshal(text, &origin)
		from, err := url.Parse(origin.URL)
		if err == nil && from.Scheme == "file" && !strings.HasPrefix(from.Path, environment+"/") && !strings.HasPrefix(from.Path, resolved+"/") {
			return nil, fmt.Errorf("%s comes from %s, %w", nameOf(pin), from.Path, errOnlyHere)
		}
		_, version, _ := strings.Cut(pin, "==")
		line := nameOf(pin) + "==" + version
		if origin.VCS.Commit != "" {
			line += "  # commit " + origin.VCS.Commit
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines, nil
}

// fromBundle returns the interpreter of the environment that the bundle has a Lock for, or "" if it has none.
// That environment is built on first use, which is while the image is.
func (m *manifest) fromBundle(ctx context.Context, log *slog.Logger) (string, error) {
	if cache.Bundled() == "" {
		return "", nil
	}
	name, err := m.lockName()
	if err != nil {
		return "", err
	}
	lock, err := os.ReadFile(cache.Bundled(BundleLocks, name))
	if os.IsNotExist(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	dir := cache.Bundled(bundleEnvironments, strings.TrimSuffix(name, ".txt"))
	if err := cache.Build(ctx, dir, func() error { return m.buildLocked(ctx, string(lock), dir, log) }); err != nil {
		return "", err
	}
	return pythonIn(dir), nil
}

func (m *manifest) buildLocked(ctx context.Context, lock, dir string, log *slog.Logger) error {
	header, _, _ := strings.Cut(lock, "\n")
	if err := m.python.require(strings.TrimPrefix(header, lockHeader), "the export"); err != nil {
		return err
	}
	base, err := m.python.first(ctx)
	if err != nil {
		return err
	}
	m.lists[lockFile] = lock
	// A list with hashes is locked already, and would demand hashes of the constraints.
	if m.listed() && !m.apart {
		m.lists[requirementsFile] += "\n-c " + lockFile + "\n"
	}
	m.added = append(m.added, "-c", lockFile)
	log.Info("installing the locked packages", "python", base.Path, "dir", dir)
	if err := buildEnvironment(ctx, base, m, dir, log); err != nil {
		return err
	}
	// Constraints hold neither a branch nor a project that uv resolves by itself.
	installed, err := lockLines(dir)
	locked := strings.Split(localVersionPattern.ReplaceAllString(lock, ""), "\n")
	for _, line := range installed {
		if !slices.Contains(locked, localVersionPattern.ReplaceAllString(line, "")) {
			return fmt.Errorf("the installer chose %q, which the export did not have; pin it in the model's requirements, "+
				"or run `jetinfer cache prune` and export again", line)
		}
	}
	return err
}
