package examples_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/examples"
)

func TestEveryExampleIsEmbedded(t *testing.T) {
	models, err := filepath.Glob("*/*/model.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, models)
	for _, model := range models {
		require.Contains(t, examples.Names(), filepath.Dir(filepath.Dir(model)), "name it in the go:embed line")
	}
	for _, name := range examples.Names() {
		files, err := examples.Files(name)
		require.NoError(t, err)
		for _, pattern := range []string{"*", "*/*", "*/*/*"} {
			paths, err := filepath.Glob(filepath.Join(name, pattern))
			require.NoError(t, err)
			for _, path := range paths {
				if content, err := os.ReadFile(path); err == nil && !strings.Contains(path, "/.") && !strings.Contains(path, "/_") {
					require.True(t, string(content) == string(files[path[len(name)+1:]]), path)
					delete(files, path[len(name)+1:])
				}
			}
		}
		require.Empty(t, files, name)
	}
}

func TestCopiesOfTheDigitsModelsAreCurrent(t *testing.T) {
	digits, err := examples.Files("digits")
	require.NoError(t, err)
	for name, folders := range map[string][]string{
		"cascade": {"forest", "label", "logistic", "mlp", "pixels", "samples"},
		"number":  {"forest", "label", "logistic", "mlp"},
	} {
		files, err := examples.Files(name)
		require.NoError(t, err)
		for path, content := range digits {
			if slices.Contains(folders, filepath.Dir(path)) {
				require.True(t, bytes.Equal(content, files[path]), "copy digits/%s to %s/", path, name)
			}
		}
	}
}
