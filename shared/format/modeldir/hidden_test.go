package modeldir_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

func TestPythonVersion(t *testing.T) {
	files := python(signature)
	require.Empty(t, files.version(t).Python)
	files["m/.python-version"] = "3.12.4\n"
	require.Equal(t, "3.12", files.version(t).Python)
	files["m/1/model.py"], files["m/1/.python-version"] = "", "3.13\n"
	require.Equal(t, "3.13", files.version(t).Python)
	files["m/model.yaml"] += "python: 3.10"
	require.Equal(t, "3.10", files.version(t).Python, "it is not the number 3.1")
}

func TestEditingThePythonVersionIsAChange(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.py"), nil, 0o644))
	seen := map[string]bool{}
	for _, version := range []string{"3.11", "3.12"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".python-version"), []byte(version), 0o644))
		fingerprint, err := modeldir.Fingerprint(dir, readers)
		require.NoError(t, err)
		contents, err := modeldir.Contents(t.Context(), dir, readers)
		require.NoError(t, err)
		seen[fingerprint], seen[contents[filepath.Base(dir)]] = true, true
	}
	require.Len(t, seen, 4)
}
