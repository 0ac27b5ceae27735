package examples_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/examples"
)

func TestEveryExampleIsEmbeddedWithWhatItLinksTo(t *testing.T) {
	models, err := filepath.Glob("*/*/model.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, models)
	for _, model := range models {
		require.Contains(t, examples.Names(), filepath.Dir(filepath.Dir(model)), "name it in the go:embed line")
	}
	for _, name := range examples.Names() {
		files, err := examples.Files(name)
		require.NoError(t, err)
		// Unlike a walk, a pattern follows symbolic links.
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
