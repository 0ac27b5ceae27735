package hub

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
)

// No source, and no listing that a hub sends, leads out of the cache.
func FuzzSource(f *testing.F) {
	blob := `{"size": 1, "blob_id": "` + strings.Repeat("a", 40) + `"}`
	f.Add("hf://owner/repo/onnx/a@b.onnx@refs/pr/1", "", []byte(`{"onnx/a@b.onnx": `+blob+`}`))
	f.Add("hf://owner/repo", "[!b]*", []byte(`{"a/b": `+blob+`, "../c": `+blob+`}`))
	f.Add("hf://../repo/../a@..", "[", []byte(`{"a": {"size": -1}}`))
	f.Fuzz(func(t *testing.T, source, globs string, listed []byte) {
		s, err := parseSelection(source, strings.Fields(globs))
		var files listing
		if infertest.Refused(t, err) || json.Unmarshal(listed, &files) != nil {
			return
		}
		paths := []string{s.repo, s.revision}
		picked, _ := s.pick(strings.Repeat("c", 40), files)
		for _, file := range picked {
			require.GreaterOrEqual(t, file.Size, int64(0))
			paths = append(paths, file.Path, file.RepoPath, file.ETag)
		}
		for _, path := range paths {
			require.True(t, filepath.IsLocal(path) && filepath.Clean(path) == path, "%q", path)
		}
	})
}
