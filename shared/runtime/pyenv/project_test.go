package pyenv

import (
	"maps"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

const projectHead = "[project]\nname = 'm'\n"

func TestProjectsAsLists(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"dependencies": {files{projectFile: "\ufeff" + projectHead + "dependencies = [\r\n'a>=1', # why\r\n\"b[x]; os_name == 'posix'\"]\r\n" +
			"[project.optional-dependencies]\ntest = ['c']\n[tool.uv]\npackage = false\n"}, "a>=1\nb[x]; os_name == 'posix'\n"},
		"only tools":      {files{projectFile: "[tool.ruff]\nline-length = 99\n[tool.poetry.dependencies]\npython = '^3.10'"}, ""},
		"an export":       {files{projectFile: projectHead + "dependencies = ['A.b']", uvLockFile: "", requirementsFile: "a_b==1"}, "a_b==1\n"},
		"Poetry's export": {files{projectFile: "[tool.poetry.dependencies]\na = '^1'", "poetry.lock": "", requirementsFile: "a==1"}, "a==1\n"},
		"both": {files{projectFile: projectHead + "dependencies = ['a', 'b', 'c']", requirementsFile: "w/a-1-py3-none-any.whl\n-c pins", "pins": "b<2"},
			"w/a-1-py3-none-any.whl\n-c pins\nb\nc\n"},
		"wheels at the top": {files{projectFile: projectHead + "dependencies = ['a']", requirementsFile: "--no-index -f ."}, "a\n"},
		"itself":            {files{projectFile: projectHead + "dependencies = ['a']", requirementsFile: "-e .[x]"}, "-e .[x]\n"},
		"dynamic": {files{projectFile: projectHead + "dynamic = ['dependencies']\n[tool.setuptools.dynamic]\ndependencies = {file = 'base.in'}", "base.in": "a"},
			"-r base.in\n"},
	} {
		m, err := manifestOf(t, c.files)
		require.NoError(t, err, name)
		require.Equal(t, c.want, m.lists[requirementsFile], name)
		require.Empty(t, m.uv.reason, name)
	}
}

func TestProjectsThatAreRefused(t *testing.T) {
	const needsA = projectHead + "dependencies = ['a']\n"
	for want, files := range map[string]map[string]string{
		"pyproject.toml:3":                  {projectFile: projectHead + "dependencies = 'a'"},
		"pyproject.toml:1":                  {projectFile: "[project"},
		"[tool.poetry.dependencies], which": {projectFile: "[tool.poetry.dependencies]\na = '^1'"},
		"[[tool.poetry.source]]":            {projectFile: needsA + "[[tool.poetry.source]]\nname = 'x'"},
		"pdm export":                        {projectFile: needsA, "pdm.lock": ""},
		"dynamic dependencies":              {projectFile: projectHead + "dynamic = ['dependencies']"},
		"does not begin with a package":     {projectFile: projectHead + "dependencies = ['-r x']"},
		"from a workspace":                  {projectFile: needsA + "[tool.uv.sources]\na = {workspace = true}"},
		"../a: the file is outside":         {projectFile: needsA + "[tool.uv.sources]\na = {path = '../a'}"},
		"uv.lock needs the pyproject.toml":  {uvLockFile: ""},
		`"a", which requirements.txt lack`:  {projectFile: needsA, uvLockFile: "", requirementsFile: "b"},
		"[[tool.uv.index]], which does no":  {projectFile: needsA + "[[tool.uv.index]]\nurl = 'x'", requirementsFile: "a"},
		`requires-python in pyproject.tom`:  {projectFile: projectHead + "requires-python = '^3.11'"},
	} {
		_, err := manifestOf(t, files)
		require.ErrorContains(t, err, want)
	}
}

type namedFiles struct{ fstest.MapFS }

func (f namedFiles) Names() []string { return slices.Sorted(maps.Keys(f.MapFS)) }

func TestAPushSharesTheCheckoutsEnvironment(t *testing.T) {
	files := map[string]string{requirementsFile: "-f wheels\n./lib\n", "wheels/a.whl": "1", "lib/src/b.py": "2", "library.py": "3"}
	pushed := namedFiles{fstest.MapFS{}}
	for name, text := range files {
		pushed.MapFS[name] = &fstest.MapFile{Data: []byte(text)}
	}
	atPush, err := readManifest(Requirements{Folder: pushed})
	require.NoError(t, err)
	atLoad, err := manifestOf(t, files)
	require.NoError(t, err)
	want, err := atLoad.digest(basePython{})
	require.NoError(t, err)
	got, err := atPush.digest(basePython{})
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Len(t, atPush.files, 2)
}
