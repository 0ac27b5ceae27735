package modeldir_test

import (
	"context"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

var _ modeldir.Hub = (*hub.Client)(nil)

// folderHub serves a folder as the repository hf://o/r, and records what is fetched.
type folderHub struct {
	files   tree
	dir     string
	fetched []string
}

func newHub(t *testing.T) *folderHub {
	files := tree{
		"onnx/model.onnx": dynamicONNX(), "onnx/small.onnx": dynamicONNX(),
		"onnx/big.onnx": onnxFile(tensor.Shape{-1}, "big.data"), "onnx/big.data": "",
		"README.md": "", "labels.txt": "a\nb\n", "tokenizer.json": "{}",
	}
	return &folderHub{files: files, dir: files.write(t)}
}

func (h *folderHub) Resolve(_ context.Context, source string, include []string) (files []spec.HubFile, _ error) {
	location, _, _ := strings.Cut(source, "@")
	place := path.Clean
	if single, ok := strings.CutPrefix(location, "hf://o/r/"); ok {
		include, place = []string{single}, path.Base
	}
	for _, name := range slices.Sorted(maps.Keys(h.files)) {
		if include == nil || slices.ContainsFunc(include, func(glob string) bool { ok, _ := path.Match(glob, name); return ok }) {
			files = append(files, spec.HubFile{Path: place(name), Repo: "o/r", Commit: "c0ffee", RepoPath: name})
		}
	}
	if files == nil {
		return nil, errors.New("no such file on the Hub")
	}
	return files, nil
}

func (h *folderHub) Fetch(_ context.Context, file spec.HubFile) (string, error) {
	h.fetched = append(h.fetched, file.RepoPath)
	return filepath.Join(h.dir, file.RepoPath), nil
}

func TestSources(t *testing.T) {
	for yaml, want := range map[string]struct{ entry, paths, fetched string }{
		"source: hf://o/r/onnx/small.onnx@v1":                                   {"small.onnx", "small.onnx", "onnx/small.onnx"},
		"source: [hf://o/r/onnx/big.onnx, hf://o/r/onnx/big.data]":              {"big.onnx", "big.data big.onnx", "onnx/big.onnx"},
		"source: hf://o/r@refs/pr/1\ninclude: [onnx/big.*]":                     {"onnx/big.onnx", "onnx/big.data onnx/big.onnx", "onnx/big.onnx"},
		"source: hf://o/r\ninclude: [onnx/model.*, onnx/small.*]":               {"onnx/model.onnx", "onnx/model.onnx onnx/small.onnx", "onnx/model.onnx"},
		"op: classify\nsource: hf://o/r/labels.txt\nwith: {labels: labels.txt}": {"", "labels.txt", "labels.txt"},
		"op: tokenize\nsource: hf://o/r\ninclude: '*.json'":                     {"", "tokenizer.json", ""},
	} {
		remote := newHub(t)
		folders, err := modeldir.Load(t.Context(), tree{"m/model.yaml": yaml}.write(t), readers, nil, modeldir.Options{Hub: remote})
		require.NoError(t, err, yaml)
		v := folders[0].Model.Latest()
		var paths []string
		for _, file := range v.HubFiles {
			paths = append(paths, file.Path)
		}
		require.Equal(t, want.entry, v.Entry, yaml)
		require.Equal(t, want.paths, strings.Join(paths, " "), yaml)
		require.Equal(t, want.fetched, strings.Join(remote.fetched, " "), yaml)
		require.Empty(t, v.Files, yaml)
	}
}

func TestSourceErrors(t *testing.T) {
	for want, files := range map[string]tree{
		"3: source: no such file on the Hub": {"m/model.yaml": "source:\n  - hf://o/r/labels.txt\n  - hf://o/r/absent"},
		`1: source: hf://o/r would put a file at "README.md", where there is already m/README.md`: {
			"m/model.yaml": "source: hf://o/r", "m/README.md": ""},
		`2: source: hf://o/r/onnx/big.onnx keeps weights in "big.data", which is not beside it; add it to source`: {
			"m/model.yaml": "\nsource: hf://o/r/onnx/big.onnx"},
		"1: any of model.onnx, small.onnx could be the model": {
			"m/model.yaml": "source: hf://o/r/onnx/small.onnx", "m/model.onnx": dynamicONNX()},
		"2: include picks files of a whole repository": {"m/model.yaml": "source: hf://o/r/labels.txt\ninclude: [a]"},
	} {
		require.Contains(t, failure(t, files.write(t), modeldir.Options{Hub: newHub(t)}), "m/model.yaml:"+want)
	}
}
