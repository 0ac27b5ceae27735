package pyenv

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	// describeScript looks through shims and virtual environments.
	describeScript = `import json, os, sys
print(json.dumps({
    "path": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "build": sys.version, "version": sys.version_info[:3]}))`
	describedAtOnce = 4
)

var seriesNamePattern = regexp.MustCompile(`^python3\.\d\d$`)

// basePython is an interpreter that environments are made from.
type basePython struct {
	Path, Build string
	Version     release
}

// demand is a range of Python versions, and the words that say who asks for it.
type demand struct {
	allowed versionRange
	text    string
}

// choice is what decides between interpreters.
type choice struct {
	demands   []demand
	preferred versionRange
}

func (c *choice) require(text, origin string) error {
	allowed, err := parseRange(text)
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	if len(allowed) > 0 {
		c.demands = append(c.demands, demand{allowed, fmt.Sprintf("%s (%s)", text, origin)})
	}
	return nil
}

func (c choice) allowed() versionRange {
	all := versionRange{func(r release) bool { return r[0] == 3 && r[1] >= oldestMinor }}
	for _, d := range c.demands {
		all = append(all, d.allowed...)
	}
	return all
}

func (c choice) String() string {
	var texts []string
	for _, d := range c.demands {
		texts = append(texts, d.text)
	}
	return cmp.Or(strings.Join(texts, " and "), fmt.Sprintf("3.%d or newer", oldestMinor))
}

// first returns the interpreter to try first: python3 or python if that fits, and otherwise the newest that does.
func (c choice) first(ctx context.Context) (basePython, error) {
	allowed := c.allowed()
	if allowed.oldest() == "" {
		return basePython{}, fmt.Errorf("this model asks for Python %v, which no version from 3.%d on can be", c, oldestMinor)
	}
	ideal := slices.Concat(allowed, c.preferred)
	var usual []basePython
	for _, name := range []string{"python3", "python"} {
		base, err := describe(ctx, name)
		if err == nil && ideal.has(base.Version) {
			return base, nil
		} else if err == nil {
			usual = append(usual, base)
		}
	}
	all := slices.Concat(usual, installed(ctx))
	if ctx.Err() != nil {
		return basePython{}, context.Cause(ctx)
	}
	for _, wanted := range []versionRange{ideal, allowed} {
		if i := slices.IndexFunc(all, func(base basePython) bool { return wanted.has(base.Version) }); i >= 0 {
			return all[i], nil
		}
	}
	found := "none was found on PATH"
	if len(all) > 0 {
		found = "this host has only " + listVersions(all)
	}
	return basePython{}, fmt.Errorf("this model needs Python %v, but %s; %s", c, found, installAdvice(allowed.oldest()))
}

// others returns one allowed interpreter of each series but first's: the newer ones, and then the older, each from the nearest on.
func (c choice) others(ctx context.Context, first basePython) []basePython {
	var newer, older []basePython
	seen, allowed := map[string]bool{first.Version.series(): true}, c.allowed()
	for _, base := range installed(ctx) {
		if seen[base.Version.series()] || !allowed.has(base.Version) {
			continue
		}
		seen[base.Version.series()] = true
		if base.Version.compare(first.Version) > 0 {
			newer = slices.Insert(newer, 0, base)
		} else {
			older = append(older, base)
		}
	}
	return append(newer, older...)
}

func installAdvice(version string) string {
	return fmt.Sprintf("install it with `uv python install %[1]s` or `pyenv install %[1]s`, or from your system's packages, or set %[2]s",
		version, pythonVariable)
}

func listVersions(bases []basePython) string {
	var versions []string
	for _, base := range slices.SortedFunc(slices.Values(bases), func(a, b basePython) int { return a.Version.compare(b.Version) }) {
		versions = append(versions, fmt.Sprintf("%s.%d", base.Version.series(), base.Version[2]))
	}
	return strings.Join(slices.Compact(versions), ", ")
}

// installed describes the interpreters of this host, from the newest series on.
func installed(ctx context.Context) []basePython {
	paths := interpreterPaths()
	bases := make([]basePython, len(paths))
	var group errgroup.Group
	group.SetLimit(describedAtOnce)
	for i, path := range paths {
		group.Go(func() error {
			bases[i], _ = describe(ctx, path) // One that does not run is passed over.
			return nil
		})
	}
	_ = group.Wait()
	bases = slices.DeleteFunc(bases, func(base basePython) bool { return base.Path == "" })
	slices.SortStableFunc(bases, func(a, b basePython) int { return slices.Compare(b.Version[:2], a.Version[:2]) })
	return bases
}

// interpreterPaths lists what PATH has, what the version managers on PATH have, and what uv has installed.
// It reads their folders, since a shim runs only the selected version, and uv itself may be absent.
func interpreterPaths() []string {
	var paths []string
	add := func(root, pattern string) {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		paths = append(paths, matches...)
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(dir) {
			continue
		}
		before := len(paths)
		if filepath.Base(dir) == "shims" {
			add(filepath.Dir(dir), "versions/3.[1-9][0-9]*/bin/python3")        // pyenv
			add(filepath.Dir(dir), "installs/python/3.[1-9][0-9]*/bin/python3") // asdf and mise
		}
		if len(paths) > before {
			continue
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Name() == "python3" || seriesNamePattern.MatchString(entry.Name()) {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	add(cmp.Or(os.Getenv("UV_PYTHON_INSTALL_DIR"), userPath("XDG_DATA_HOME", ".local/share", "uv/python")), "cpython-3.*/bin/python3")
	seen := map[string]bool{}
	return slices.DeleteFunc(paths, func(path string) bool {
		resolved, err := filepath.EvalSymlinks(path)
		known := seen[resolved]
		seen[resolved] = true
		return err != nil || known
	})
}

// userPath is name in the folder that an XDG variable gives, or else in its usual place in the home folder.
func userPath(variable, usual, name string) string {
	return filepath.Join(cmp.Or(os.Getenv(variable), filepath.Join("/", os.Getenv("HOME"), usual)), name)
}

func describe(ctx context.Context, python string) (basePython, error) {
	var base basePython
	output, err := command(ctx, python, "-I", "-c", describeScript).Output()
	if err == nil {
		err = json.Unmarshal(output, &base)
	}
	if err != nil {
		return basePython{}, fmt.Errorf("asking %s for its version: %w", python, err)
	}
	return base, nil
}
