package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

func TestHubIDsStandForAFolder(t *testing.T) {
	var dir string
	err := withModels([]string{"hf://a/one.v2@refs/pr/1", "hf://b/two/"}, func(m models) error {
		dir = m.dir
		config, err := os.ReadFile(m.configOf("one.v2"))
		require.NoError(t, err)
		require.Equal(t, "source: \"hf://a/one.v2@refs/pr/1\"\nruntime: transformers\n", string(config))
		identity, _ := m.identity()
		require.Equal(t, "one.v2 two/hub", identity, "the data folder does not depend on the temporary one")
		return fmt.Errorf("%s:1: source: hf://b/two/: not found", m.configOf("two"))
	})
	require.EqualError(t, err, "hf://b/two/: not found")
	require.NoDirExists(t, dir)

	for want, args := range map[string][]string{
		"is no model's id":         {"hf://a/b/model.onnx"},
		"is already named same":    {"hf://a/same", "hf://b/same"},
		"cannot be a model's name": {"hf://a/.."},
	} {
		require.ErrorContains(t, withModels(args, nil), want)
	}
	require.ErrorContains(t, folderOrIDs(nil, []string{"hf://a/b", "one", "two"}), "only one folder")
}

func TestAGGUFFileStandsForAFolder(t *testing.T) {
	dir := t.TempDir()
	parts := []string{filepath.Join(dir, "my model-00001-of-00002.gguf"), filepath.Join(dir, "my model-00002-of-00002.gguf")}
	for _, part := range parts {
		require.NoError(t, os.WriteFile(part, append([]byte("GGUF\x03"), make([]byte, 19)...), 0o600))
	}
	require.NoError(t, withModels(parts, func(m models) error {
		folders, err := modeldir.Load(t.Context(), m.dir, runtimes.Readers(), nil, modeldir.Options{FollowLinks: m.onlyIDs()})
		require.NoError(t, err)
		require.Equal(t, "my-model", folders[0].Model.Name)
		require.Len(t, folders[0].Model.Versions[0].Files, 2)
		return nil
	}))
	require.ErrorIs(t, withModels([]string{filepath.Join(dir, "typo.gguf")}, nil), os.ErrNotExist)
	require.NoError(t, withModels([]string{"hf://a/b/q8/b.gguf@v1"}, func(m models) error {
		config, err := os.ReadFile(m.configOf("b"))
		require.Equal(t, "source: \"hf://a/b@v1\"\nruntime: engine\nweights: \"q8/b.gguf\"\n", string(config))
		return err
	}))
}

func TestAFolderMayStandBesideIDs(t *testing.T) {
	own := filepath.Join(t.TempDir(), "mine")
	require.NoError(t, os.Mkdir(own, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(own, "model.yaml"), []byte("op: softmax\n"), 0o600))
	load := func(m models) error {
		identity, _ := m.identity()
		require.Equal(t, own, identity, "the folder keeps its data")
		_, err := modeldir.Load(t.Context(), m.dir, runtimes.Readers(), nil, modeldir.Options{Beside: m.beside})
		return err
	}
	require.ErrorContains(t, withModels([]string{"hf://a/other", own}, load), "hf://a/other: source", "it is read, and lacks only a Hub")
	require.EqualError(t, withModels([]string{own, "hf://a/mine"}, load), "hf://a/mine: "+own+" is already named mine; rename that folder")
}
