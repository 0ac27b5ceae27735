package pyenv

import (
	"maps"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func manifestOf(t *testing.T, files map[string]string) (*manifest, error) {
	t.Helper()
	folder, dir := fstest.MapFS{}, t.TempDir()
	for name, content := range files {
		folder[name] = &fstest.MapFile{Data: []byte(content)}
	}
	require.NoError(t, os.CopyFS(dir, folder))
	return readManifest(Requirements{Dir: dir})
}

func TestDigestFollowsContent(t *testing.T) {
	digest := func(base basePython, files map[string]string) string {
		m, err := manifestOf(t, files)
		require.NoError(t, err)
		digest, err := m.digest(base)
		require.NoError(t, err)
		return digest
	}
	var base basePython
	plain := map[string]string{requirementsFile: "six\n"}
	for _, same := range []string{"six", "\ufeffsix\r\n", "\xff\xfes\x00i\x00x\x00\r\x00\n\x00", "# caf\xe9\n\nsi\\\nx  # this\n"} {
		require.Equal(t, digest(base, plain), digest(base, map[string]string{requirementsFile: same, "six/model.py": "x"}), same)
	}
	require.Equal(t, digest(base, nil), digest(base, map[string]string{requirementsFile: "# nothing\n"}))
	require.NotEqual(t, digest(base, plain), digest(basePython{Path: "other"}, plain))
	for line, file := range map[string]string{"-r more.txt": "more.txt", "a-1.whl": "a-1.whl"} {
		require.NotEqual(t, digest(base, map[string]string{requirementsFile: line, file: "one"}),
			digest(base, map[string]string{requirementsFile: line, file: "two"}))
	}
}

func TestAListThatIsNotTextIsRefused(t *testing.T) {
	for content, want := range map[string]string{"six\n./caf\xe9.whl\n": "line 2 is not UTF-8", "s\x00i\x00x\x00": "line 1 is not UTF-8"} {
		_, err := readText(fstest.MapFS{requirementsFile: {Data: []byte(content)}}, requirementsFile)
		require.ErrorContains(t, err, want)
	}
}

func TestLocalReferences(t *testing.T) {
	for _, line := range []string{
		"lib/a.whl", "./lib/a.whl[extra] ; os_name == 'posix'", "a @ file:lib/a.whl", "a[x]@./lib/a.whl --hash=sha256:0",
		"./lib", "-e lib", "-e ./lib[x]", "--find-links=lib", "-flib", "-r sub/list.txt",
	} {
		m, err := manifestOf(t, map[string]string{
			requirementsFile: line + "\nweights\nb @ https://example.com/weights\n-r requirements.txt",
			"sub/list.txt":   "-f ../lib", "lib/a.whl": "", "weights": "",
		})
		require.NoError(t, err)
		require.Equal(t, []string{"lib/a.whl"}, slices.Collect(maps.Keys(m.files)), line)
	}
	_, err := manifestOf(t, map[string]string{requirementsFile: "-r ../common.txt"})
	require.ErrorContains(t, err, "outside the model's folder")
	_, err = manifestOf(t, map[string]string{requirementsFile: "-c pins.txt"})
	require.ErrorContains(t, err, `requirements.txt: "-c pins.txt": open pins.txt`)
}
