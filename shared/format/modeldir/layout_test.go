package modeldir_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

func TestFolderOfModels(t *testing.T) {
	dir := tree{
		"a/model.onnx": dynamicONNX(), "b.v2/3/net.onnx": dynamicONNX(),
		"README.md": "", "train.py": "", "stray.onnx": "", "samples/1/seven.png": "", ".cache/model.onnx": "",
	}.write(t)
	require.Equal(t, []string{"a", "b.v2"}, modelNames(load(t, dir)))
	require.Equal(t, []string{"b.v2"}, modelNames(load(t, dir+"/b.v2/")))

	t.Chdir(filepath.Join(dir, "a"))
	folders := load(t, ".")
	require.Equal(t, []string{"a"}, modelNames(folders))
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(dynamicONNX())))
	require.Equal(t, []spec.File{{Path: "model.onnx", Digest: digest, Size: int64(len(dynamicONNX()))}}, folders[0].Model.Latest().Files)
	require.Equal(t, map[string]string{digest: filepath.Join(dir, "a/model.onnx")}, folders[0].Paths)
}

func TestLitterIsLeftOut(t *testing.T) {
	files := python(signature)
	for name := range strings.FieldsSeq(`helper.py data/table.csv data.txt .DS_Store .git/HEAD .env data/.hidden Thumbs.db
		__pycache__/a.pyc env/pyvenv.cfg env/bin/python conda/conda-meta/history model.py~ #model.py# model.py.bak`) {
		files["m/"+name] = ""
	}
	require.Equal(t, []string{"data.txt", "data/table.csv", "helper.py", "model.py"}, filePaths(files.version(t)))
}

func TestVersions(t *testing.T) {
	folder := load(t, tree{
		"m/model.yaml": signature + "instances: 2\nbatch: true\nqueue: {max_requests: 5}\ntraffic: {2: 90, '10': 10}",
		"m/model.py":   "shared", "m/labels.txt": "labels", "m/2/weights": "two",
		"m/10/model.py": "own", "m/10/model.yaml": "queue: {timeout: 5s}\nbatch:",
	}.write(t))[0]
	require.Equal(t, []string{"2", "10"}, folder.Model.VersionNames())
	require.Equal(t, map[int]int{2: 90, 10: 10}, folder.Model.Traffic)

	two, ten := folder.Model.Versions[0], folder.Model.Versions[1]
	require.Equal(t, []string{"labels.txt", "model.py", "weights"}, filePaths(two))
	require.Equal(t, []string{"labels.txt", "model.py"}, filePaths(ten))
	require.True(t, strings.HasSuffix(folder.Paths[two.Files[1].Digest], "/m/model.py"))
	require.True(t, strings.HasSuffix(folder.Paths[ten.Files[1].Digest], "/m/10/model.py"))
	require.Equal(t, 2, ten.Instances)
	require.Equal(t, spec.Queue{MaxRequests: 5, MaxBytes: 16 << 20, Timeout: time.Minute}, two.Queue)
	require.Equal(t, spec.Queue{MaxRequests: 10_000, MaxBytes: 16 << 20, Timeout: 5 * time.Second}, ten.Queue)
	require.NotNil(t, two.Batch)
	require.Nil(t, ten.Batch)
}

func TestRevisionFollowsMeaningAndContent(t *testing.T) {
	revision := python(signature).version(t).Revision
	require.NotEmpty(t, revision)
	require.Equal(t, revision, python("# A comment.\n"+signature+"instances: 1").version(t).Revision)
	require.NotEqual(t, revision, python(signature+"instances: 2").version(t).Revision)
	require.NotEqual(t, revision, tree{"m/model.yaml": signature, "m/model.py": "changed"}.version(t).Revision)
}

func TestLayoutErrors(t *testing.T) {
	onnx := dynamicONNX()
	for want, files := range map[string]tree{
		"holds no model: expected model.yaml":                              {"samples/a.png": ""},
		"m/model.yml is not read; rename it to model.yaml":                 {"m/model.yml": ""},
		"m/1/model.yaml.txt is not read":                                   {"m/1/model.yaml.txt": "", "m/model.onnx": onnx},
		`my model: "my model" cannot be a model's name`:                    {"my model/model.onnx": onnx},
		"m/01 cannot be a version":                                         {"m/01/model.onnx": onnx},
		"m/0 cannot be a version":                                          {"m/0/model.onnx": onnx},
		"could be one model with version 1/, or a folder of models":        {"1/model.onnx": onnx, "a/model.onnx": onnx},
		"m/model.yaml:1: there is nothing to run":                          {"m/model.yaml": ""},
		"m/2: version 2: there is nothing to run":                          {"m/1/model.onnx": onnx, "m/2/notes": ""},
		"m/model.yaml:1: a Python model must declare inputs and outputs":   {"m/model.py": "", "m/model.yaml": "typed: false"},
		"(model.py suggests python, model.onnx suggests onnx); set runtim": {"m/model.py": "", "m/model.onnx": onnx},
		"m: any of a.onnx, b.onnx could be the model":                      {"m/a.onnx": onnx, "m/b.onnx": onnx},
		"m/model.yaml:1: runtime is python, but the folder has no model.p": {"m/model.yaml": "runtime: python"},
		"m/model.yaml:1: runtime is onnx, but the folder has no model.onn": {"m/model.yaml": "runtime: onnx"},
		`"a" cannot be both a file (m/a) and a folder (for m/1/a/b)`:       {"m/model.onnx": onnx, "m/a": "", "m/1/a/b": ""},
		"m/1/model.yaml:1: traffic is about all versions":                  {"m/model.onnx": onnx, "m/1/model.yaml": "traffic: {1: 1}"},
		"m/2/model.yaml:2: version 2: version 1 runs on the model service": {
			"m/1/model.onnx": onnx, "m/2/model.onnx": onnx, "m/2/model.yaml": "\nservice: preprocess"},
		`m/model.yaml:1: unknown key "timeot" in queue`: {
			"m/model.yaml": "queue: {timeot: 1s}", "m/1/model.yaml": "queue: {timeout: 1s}", "m/model.onnx": onnx},
		"m/model.yaml:2: version 2: warmup names": {
			"m/model.yaml": "\nwarmup: w.json", "m/1/w.json": "", "m/2/model.yaml": "", "m/model.onnx": onnx},
	} {
		require.Contains(t, files.failure(t), want)
	}

	dir := tree{"m/model.onnx": onnx}.write(t)
	require.Contains(t, failure(t, dir+"/m/model.onnx", modeldir.Options{}), "is a file; give the folder")
	require.Contains(t, failure(t, dir+"/absent", modeldir.Options{}), "no such file")
}

func TestEveryBrokenModelIsReported(t *testing.T) {
	require.Equal(t, `a/model.yaml:1: unknown key "gpus"; did you mean "gpu"?`+"\n"+
		`c/model.yaml:2: unknown key "batchh"; did you mean "batch"?`,
		tree{"a/model.yaml": "gpus: {memory: 6GiB}", "b/model.onnx": dynamicONNX(), "c/model.yaml": "\nbatchh: true"}.failure(t))
}

func TestCancelledLoad(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := modeldir.Load(ctx, python(signature).write(t), readers, nil, modeldir.Options{})
	require.ErrorIs(t, err, context.Canceled)
}

func TestFingerprint(t *testing.T) {
	dir := python(signature).write(t)
	last := ""
	changed := func() bool {
		next, err := modeldir.Fingerprint(dir, readers)
		require.NoError(t, err)
		before := last
		last = next
		return next != before
	}
	require.True(t, changed())
	tree{"m/__pycache__/model.pyc": "", "m/.model.py.swp": "", "samples/a.png": "", "notes.txt": ""}.writeTo(t, dir)
	require.False(t, changed())

	for _, edit := range []tree{{"m/model.py": "longer"}, {"m/model.yaml": "broken: ["}, {"m/2/a": ""}, {"n/model.yml": ""}} {
		edit.writeTo(t, dir)
		require.True(t, changed(), edit)
		require.False(t, changed(), edit)
	}
	require.NoError(t, os.Chtimes(dir+"/m/model.py", time.Time{}, time.Unix(1e9, 0)))
	require.True(t, changed())
	require.NoError(t, os.Rename(dir+"/m/2", dir+"/m/3"))
	require.True(t, changed())
}
