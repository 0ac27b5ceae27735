package modeldir_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

func TestIgnoreFilesWorkAsGitsDo(t *testing.T) {
	dir := tree{
		".jetinferignore": "# Data\n*.csv\n/drafts/\nruns/\n", "drafts/model.yaml": "broken: [",
		"m/.jetinferignore": "!keep.csv\n/notes.txt\n/2\n!.env\n", "m/model.onnx": dynamicONNX(), "m/.env": "",
		"m/train.csv": "", "m/keep.csv": "", "m/notes.txt": "", "m/lib/notes.txt": "", "m/lib/runs/a": "", "m/runs": "", "m/2/model.onnx": "broken",
	}.write(t)
	require.Equal(t, []string{"m"}, modelNames(load(t, dir)))
	require.Equal(t, []string{"keep.csv", "lib/notes.txt", "model.onnx", "runs"}, pushedFiles(t, dir))
}

func TestAnAllowListKeepsTheModelsSettings(t *testing.T) {
	v := tree{
		"m/.jetinferignore": "*\n!*/\n!model.onnx", "m/model.onnx": dynamicONNX(), "m/model.yaml": "instances: 3", "m/runs/model.yaml": "", "m/data": "",
	}.version(t)
	require.Equal(t, 3, v.Instances)
	require.Equal(t, []string{"model.onnx"}, filePaths(v))
}

func TestIgnoreFileAsEditorsSaveIt(t *testing.T) {
	const text = "clé.pem\r\nb\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	model := func(name, patterns string) tree {
		return tree{name: patterns, "m/model.onnx": dynamicONNX(), "m/clé.pem": "", "m/b": ""}
	}
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		require.Equal(t, []string{"model.onnx"}, filePaths(model("m/.jetinferignore", saved).version(t)))
	}
	require.Contains(t, model("m/.jetinferignore", "b\ncl\xe9.pem").failure(t), "m/.jetinferignore: line 2 is not UTF-8")
	require.Contains(t, model(".jetinferignore", "b\x00\n\x00").failure(t), ".jetinferignore: line 1 is not UTF-8")
	require.Contains(t, model(".jetinferignore", "b\n[[:nope:]]").failure(t), ".jetinferignore:2: invalid pattern")
	require.Contains(t, model(".jetinferignore.txt", text).failure(t), "rename it to .jetinferignore")
	require.Contains(t, model(".jetinferignore/x", text).failure(t), "must be a file")
}

func TestFingerprintHonoursIgnoreFiles(t *testing.T) {
	dir := python(signature).write(t)
	after := func(edit tree) string {
		fingerprint, err := modeldir.Fingerprint(edit.writeTo(t, dir), readers)
		require.NoError(t, err)
		return fingerprint
	}
	first := after(tree{".jetinferignore": "*.log"})
	require.Equal(t, first, after(tree{"m/train.log": "epoch 1"}))
	require.NotEqual(t, first, after(tree{".jetinferignore": ""}))
	require.NotEqual(t, first, after(tree{".jetinferignore": "*.log\n[[:nope:]]"}), "so that a push reports the mistake")
}

func FuzzIgnoreFile(f *testing.F) {
	f.Add("*.pem\n!a/**/[b-c]?\\ \n")
	f.Fuzz(func(t *testing.T, patterns string) {
		dir := tree{"m/.jetinferignore": patterns, "m/model.onnx": dynamicONNX(), "m/a/b.pem": "", "m/.env": ""}.write(t)
		folders, _ := modeldir.Load(t.Context(), dir, readers, nil, modeldir.Options{})
		for _, folder := range folders {
			require.Subset(t, []string{"a/b.pem", "model.onnx"}, filePaths(folder.Model.Latest()))
		}
	})
}
