package pyenv

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const (
	projectFile = "pyproject.toml"
	uvLockFile  = "uv.lock"
)

var (
	// foreignLocks are the lock files of other tools, each with the command that exports it.
	foreignLocks = [][2]string{
		{"poetry.lock", poetryExport}, {"pdm.lock", "`pdm export -o requirements.txt`"}, {"pylock.toml", "the tool that made it"},
	}
	// developerKeys are those of [tool.uv] that have no bearing on a project's dependencies.
	developerKeys = strings.Fields(`dev-dependencies default-groups dependency-groups package managed build-backend required-version
		cache-dir cache-keys link-mode compile-bytecode python-preference python-downloads preview add-bounds publish-url trusted-publishing`)
)

const poetryExport = "`poetry export -o requirements.txt`"

// project is what counts of a pyproject.toml.
type project struct {
	Project *struct {
		Dependencies   []string `toml:"dependencies"`
		RequiresPython string   `toml:"requires-python"`
		Dynamic        []string `toml:"dynamic"`
	} `toml:"project"`
	Tool struct {
		UV         table `toml:"uv"`
		Poetry     table `toml:"poetry"`
		PDM        table `toml:"pdm"`
		Setuptools struct {
			Dynamic struct {
				Dependencies struct {
					File any `toml:"file"`
				} `toml:"dependencies"`
			} `toml:"dynamic"`
		} `toml:"setuptools"`
	} `toml:"tool"`
}

// uvProject is what only uv can follow of a folder.
type uvProject struct {
	// reason names the file that makes it so. It is empty for a folder that pip can install.
	reason string
	values table
	// sync means that uv installs the project's dependencies, in place of a list.
	sync bool
}

// addProject reads pyproject.toml and uv's files, after requirements.txt.
func (m *manifest) addProject() error {
	var p project
	if m.has(projectFile) {
		if err := m.readTOML(projectFile, &p); err != nil {
			return err
		}
	}
	maps.DeleteFunc(p.Tool.UV, func(key string, _ any) bool { return slices.Contains(developerKeys, key) })
	if p.Project != nil {
		if err := m.python.require(p.Project.RequiresPython, "requires-python in "+projectFile); err != nil {
			return err
		}
	}
	var err error
	switch {
	case m.installsSelf: // The installer reads the project.
		if len(p.Tool.UV) > 0 {
			m.uv = uvProject{reason: "[tool.uv] in " + projectFile, values: p.Tool.UV}
		}
	case m.listed():
		err = m.addBesideList(&p)
	default:
		err = m.addAlone(&p)
	}
	if err != nil || !m.has(uvFile) {
		return err
	}
	m.uv.reason, m.uv.values = uvFile, nil
	if err := errors.Join(m.keep(uvFile), m.readTOML(uvFile, &m.uv.values)); err != nil {
		return err
	}
	return m.addUVPaths(m.uv.values)
}

// listed reports whether requirements.txt asks for any package.
func (m *manifest) listed() bool { return m.lists[requirementsFile] != "" }

// addBesideList leaves each package that requirements.txt names to that file, which is most often the project's export.
func (m *manifest) addBesideList(p *project) error {
	if p.Project == nil {
		return m.addUVSettings(p)
	}
	missing := slices.DeleteFunc(slices.Clone(p.Project.Dependencies), func(line string) bool { return m.names[nameOf(line)] })
	special := m.specialFeature(p)
	switch {
	case special != "" && len(missing) > 0:
		return fmt.Errorf("%s has %s and asks for %q, which %s lacks; export that file again, or remove one of the two",
			projectFile, special, missing[0], requirementsFile)
	case p.Tool.UV["index"] != nil && len(m.options) == 0:
		return fmt.Errorf("%s has [[tool.uv.index]], which does not apply to %s; remove that file, or name the index in it", projectFile, requirementsFile)
	}
	return m.addDependencies(missing)
}

// specialFeature names something by which the project's dependencies mean more than they say.
func (m *manifest) specialFeature(p *project) string {
	if len(p.Tool.UV) > 0 {
		return "[tool.uv]"
	}
	if m.has(uvLockFile) {
		return "a " + uvLockFile
	}
	feature, _ := m.foreignFeature(p)
	return feature
}

// foreignFeature names what neither pip nor uv reads, and says how to export it.
func (m *manifest) foreignFeature(p *project) (feature, export string) {
	poetry, _ := p.Tool.Poetry["dependencies"].(table)
	switch {
	case len(poetry) > 1 || len(poetry) == 1 && poetry["python"] == nil:
		return "[tool.poetry.dependencies]", poetryExport
	case p.Tool.Poetry["source"] != nil:
		return "[[tool.poetry.source]]", poetryExport
	case p.Tool.PDM["source"] != nil:
		return "[[tool.pdm.source]]", foreignLocks[1][1]
	}
	for _, lock := range foreignLocks {
		if m.has(lock[0]) && !m.has(uvLockFile) {
			return "a " + lock[0], lock[1]
		}
	}
	return "", ""
}

func (m *manifest) addAlone(p *project) error {
	if feature, export := m.foreignFeature(p); feature != "" {
		return fmt.Errorf("the model has %s, which jetinfer does not read; write a %s beside it with %s", feature, requirementsFile, export)
	}
	switch {
	case p.Project == nil && m.has(uvLockFile):
		return fmt.Errorf("%s needs the %s with a [project] that it was made from", uvLockFile, projectFile)
	case p.Project == nil:
		return m.addUVSettings(p)
	case slices.Contains(p.Project.Dynamic, "dependencies"):
		return m.addDynamic(p)
	case len(p.Tool.UV) == 0 && !m.has(uvLockFile):
		return m.addDependencies(p.Project.Dependencies)
	}
	for _, line := range p.Project.Dependencies {
		if err := m.follow(projectFile, line); err != nil {
			return err
		}
	}
	if err := m.addUVSettings(p); err != nil {
		return err
	}
	m.uv.sync = true
	if !m.has(uvLockFile) {
		return nil
	}
	m.uv.reason = uvLockFile
	return errors.Join(m.keep(uvLockFile), m.keepProject())
}

// addDynamic follows setuptools to the files that hold the dependencies. Any other way of computing them needs a build.
func (m *manifest) addDynamic(p *project) error {
	files := listOf[string](p.Tool.Setuptools.Dynamic.Dependencies.File)
	if len(files) == 0 || m.specialFeature(p) != "" {
		return fmt.Errorf("%s has dynamic dependencies; list them in [project] or in %s, where a line with only a dot installs the whole project",
			projectFile, requirementsFile)
	}
	for _, file := range files {
		if err := m.addLines(requirementsFile, "-r "+file); err != nil {
			return err
		}
	}
	return nil
}

func (m *manifest) addDependencies(dependencies []string) error {
	for _, line := range dependencies {
		line = strings.Join(strings.Fields(line), " ")
		if nameOf(line) == "" {
			return fmt.Errorf("%s: the dependency %q does not begin with a package's name", projectFile, line)
		}
		if err := m.addLines(requirementsFile, line); err != nil {
			return err
		}
	}
	return nil
}

func (m *manifest) addUVSettings(p *project) error {
	if len(p.Tool.UV) == 0 {
		return nil
	}
	m.uv = uvProject{reason: "[tool.uv] in " + projectFile, values: p.Tool.UV}
	return errors.Join(m.addUVPaths(p.Tool.UV), m.keepProject())
}

// addUVPaths adds the local packages that uv's settings name.
func (m *manifest) addUVPaths(values table) error {
	paths := listOf[string](values["find-links"])
	for _, index := range listOf[table](values["index"]) {
		paths = append(paths, textOf(index["url"]))
	}
	sources, _ := values["sources"].(table)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		for _, source := range listOf[table](sources[name]) {
			if source["workspace"] != nil {
				return fmt.Errorf("%s: [tool.uv.sources] takes %s from a workspace, which replicas do not have; "+
					"give it a path inside the model's folder", projectFile, name)
			}
			paths = append(paths, textOf(source["path"]))
		}
	}
	for _, target := range paths {
		if target == "" || external(target) {
			continue
		}
		if !fs.ValidPath(path.Clean(target)) {
			return fmt.Errorf("uv's settings name %s: %w", target, errOutside)
		}
		m.addFiles(path.Clean(target))
	}
	return nil
}

// keepProject keeps the parts of pyproject.toml that uv needs, so that other tools' settings do not bear on the
// digest. The project's own code is not copied, so nothing may be left that only a build of it could compute.
func (m *manifest) keepProject() error {
	var whole table
	if err := m.readTOML(projectFile, &whole); err != nil {
		return err
	}
	kept := pick(whole, "build-system", "dependency-groups")
	kept["tool"] = pick(whole["tool"], "uv")
	if whole["project"] != nil {
		fields := table{"version": "0"}
		maps.Copy(fields, pick(whole["project"], "name", "version", "requires-python", "dependencies", "optional-dependencies"))
		kept["project"] = fields
	}
	text, err := toml.Marshal(kept)
	m.lists[projectFile] = string(text)
	return err
}

func pick(from any, keys ...string) table {
	all, _ := from.(table)
	picked := table{}
	for _, key := range keys {
		if value, found := all[key]; found {
			picked[key] = value
		}
	}
	return picked
}

func (m *manifest) keep(name string) (err error) {
	m.lists[name], err = readText(m.folder, name)
	return err
}

func (m *manifest) readTOML(name string, into any) error {
	text, err := readText(m.folder, name)
	if err != nil {
		return err
	}
	return parseTOML(name, []byte(text), into)
}
