package pyenv

import (
	"io"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// Whatever the lists say, reading them ends, and takes nothing from outside the folder.
func FuzzRequirements(f *testing.F) {
	f.Add([]byte("numpy==2.0 \\\n --hash=a # why\n-r sub/more.txt\n./a.whl[x]"), []byte("-c ../requirements.txt\n-f ..\nb @ file:../a.whl"))
	f.Add([]byte("\xff\xfe-\x00e\x00 \x00.\x00"), []byte("-r ../../a"))
	f.Fuzz(func(t *testing.T, top, included []byte) {
		folder := fstest.MapFS{requirementsFile: {Data: top}, "sub/more.txt": {Data: included}, "a.whl": {}}
		m := newManifest(folder)
		if m.addList(requirementsFile) != nil {
			return
		}
		require.NoError(t, m.each(func(name string, _ io.Reader) error {
			require.Contains(t, folder, name)
			return nil
		}))
	})
}

func FuzzProject(f *testing.F) {
	f.Add([]byte("[project]\nrequires-python = '>=3.11'\ndependencies = ['a @ file:a.whl']"), []byte("b"))
	f.Add([]byte("[project]\n[tool.uv.sources]\na = [{path = 'a.whl'}]\n[[tool.uv.index]]\nurl = 'x'\ndefault = true"), []byte(""))
	f.Fuzz(func(t *testing.T, project, list []byte) {
		folder := fstest.MapFS{projectFile: {Data: project}, requirementsFile: {Data: list}, "a.whl": {}}
		m := newManifest(folder)
		if m.addFolder() != nil {
			return
		}
		m.settings(settings{pip: map[string]string{}}, "/nowhere")
		require.NoError(t, m.each(func(name string, _ io.Reader) error {
			require.Contains(t, folder, name)
			return nil
		}))
	})
}

// What a push stores of a version file is something that a replica can read.
func FuzzVersionFile(f *testing.F) {
	f.Add([]byte("cpython@3.12.1 # why"))
	f.Add([]byte("~=3, !=3.11.*"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if version, err := ParseVersionFile(data); err == nil {
			require.NoError(t, CheckVersion(version))
		}
	})
}

func FuzzPipFile(f *testing.F) {
	f.Add("[global]\n index_url: a\n  b\n; c\n[install] x\npre=")
	f.Fuzz(func(t *testing.T, text string) {
		sections, _ := parsePipFile(text)
		for _, values := range sections {
			for _, value := range values {
				require.Equal(t, strings.TrimSpace(value), value)
			}
		}
	})
}
