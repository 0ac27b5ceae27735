package models

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const filesClassifier = "op: classify\nwith: {labels: labels.txt}\n"

// filesWith lists the files below dir that contain text.
func filesWith(dir, text string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func TestLinksOutOfTheFolderNeedAFlag(t *testing.T) {
	t.Parallel()
	home := mesh.Folder(t, map[string]string{"models/pet/model.yaml": filesClassifier, "labels.txt": "cat\ndog\n"})
	dir := filepath.Join(home, "models")
	require.NoError(t, os.Symlink("../../labels.txt", filepath.Join(dir, "pet", "labels.txt")))
	m := mesh.Up(t, dir, "--follow-links")
	require.Equal(t, []string{"dog"}, mesh.Output[[]string](t, m.Predict("pet", `{"scores": [[0.1, 0.9]]}`), "label"))
	for _, command := range []string{"check", "push"} {
		output, exitCode := m.Run(command, dir)
		require.Equal(t, 1, exitCode, output)
		require.Regexp(t, `pet/labels.txt is a link to .*--follow-links`, output)
		output, exitCode = m.Run(command, dir, "--follow-links")
		require.Zero(t, exitCode, output)
	}
}

func TestARemovedModelsFilesAreGone(t *testing.T) {
	t.Parallel()
	m, other := mesh.New(t), mesh.New(t)
	running, stopped := t.TempDir(), t.TempDir()
	pet := func(secret string, size int) string {
		return mesh.Folder(t, map[string]string{
			"pet/model.yaml": filesClassifier, "pet/labels.txt": "cat\ndog\n", "pet/weights": strings.Repeat(secret, size/len(secret)),
		})
	}
	serve := func(m *mesh.Mesh, cache string) *mesh.Process {
		replica := m.Start("JETINFER_CACHE="+cache, "preprocess", "pet")
		replica.Await(`msg=serving`)
		return replica
	}
	m.Push(mesh.Folder(t, map[string]string{"kept/model.yaml": filesClassifier, "kept/labels.txt": "cat\ndog\n"}))
	m.Push(pet("secret one", 100))
	serve(m, stopped).Stop()
	serve(m, running)
	m.Push(pet("secret two", 9<<20))
	other.Push(pet("the other mesh's", 100))
	serve(other, running)
	require.NotEmpty(t, filesWith(m.DataDir, "secret one"))
	require.NoError(t, filepath.WalkDir(running, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && path != running {
			require.Zero(t, info.Mode().Perm()&0o077, path)
		}
		return nil
	}))

	output, exitCode := m.Run("remove", "pet")
	require.Zero(t, exitCode, output)
	require.Empty(t, filesWith(m.DataDir, "secret "))
	mesh.Until(t, "the running replica has deleted its copies", func() bool { return len(filesWith(running, "secret ")) == 0 })
	require.Len(t, filesWith(running, "the other mesh's"), 2, "the blob and its link")

	require.NotEmpty(t, filesWith(stopped, "secret one"))
	m.Start("JETINFER_CACHE="+stopped, "preprocess", "kept").Await(`msg=serving`)
	mesh.Until(t, "the replica that was away has deleted its copies", func() bool { return len(filesWith(stopped, "secret ")) == 0 })
}
