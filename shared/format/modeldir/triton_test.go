package modeldir_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// triton is a Triton model called m, from x [-1, 4] to y and z.
func triton(config string) tree {
	return tree{"m/config.pbtxt": config, "m/1/model.onnx": dynamicONNX()}
}

func (files tree) with(more tree) tree {
	all := maps.Clone(files)
	maps.Copy(all, more)
	return all
}

// loadRepository returns what loads, the reasons for what does not, and the log.
func (files tree) loadRepository(t *testing.T) (folders []modeldir.Folder, refused map[string]string, log string) {
	t.Helper()
	var written bytes.Buffer
	dir, refused := files.write(t), map[string]string{}
	folders, err := modeldir.Load(t.Context(), dir, readers, nil, modeldir.Options{
		Log:    slog.New(slog.NewTextHandler(&written, nil)),
		Refuse: func(model string, reason error) { refused[model] = strings.ReplaceAll(reason.Error(), dir+"/", "") },
	})
	require.NoError(t, err)
	return folders, refused, written.String()
}

func tritonEnsemble(steps string) string {
	return "platform: 'ensemble' input {name: 'IN' data_type: TYPE_FP32 dims: [-1, 4]} output {name: 'OUT' data_type: TYPE_FP32 dims: [-1, 4]}\n" +
		"ensemble_scheduling {" + steps + "}"
}

func tritonStep(model, from, to string) string {
	return fmt.Sprintf("\nstep {model_name: %q model_version: -1 input_map {key: 'x' value: %q} output_map {key: 'y' value: %q}}", model, from, to)
}

func TestTritonSignatures(t *testing.T) {
	for config, want := range map[string]struct {
		file, served tensor.Shape
		batch        *spec.Batch
	}{
		"":                                    {tensor.Shape{-1, 4}, tensor.Shape{-1, 4}, &spec.Batch{MaxRows: 32, Probe: true}},
		"# completed":                         {tensor.Shape{-1}, tensor.Shape{-1, 1}, &spec.Batch{MaxRows: 32, Probe: true}},
		"# scalar":                            {tensor.Shape{}, tensor.Shape{1}, nil},
		"input {name: 'x' dims: [3]}":         {tensor.Shape{-1, -1}, tensor.Shape{-1, 3}, &spec.Batch{MaxRows: 32, Probe: true}},
		"input {name: 'x' dims: [-1, -1]}":    {tensor.Shape{-1, 4}, tensor.Shape{-1, 4}, nil},
		"input {name: 'x'} output {name:'y'}": {tensor.Shape{-1, 4}, tensor.Shape{-1, 4}, nil},
		"max_batch_size: 1":                   {tensor.Shape{1, 4}, tensor.Shape{-1, 4}, &spec.Batch{MaxRows: 1}},
		"max_batch_size: 1 # scalar rows":     {tensor.Shape{1}, tensor.Shape{-1, 1}, &spec.Batch{MaxRows: 1}},
		"max_batch_size: 8 input {name: 'x' dims: [2, -1, 2] reshape {shape: [-1, 4]}} dynamic_batching {max_queue_delay_microseconds: 250}": {
			tensor.Shape{-1, -1, 4}, tensor.Shape{-1, 2, -1, 2}, &spec.Batch{MaxRows: 8, MaxWait: 250 * time.Microsecond}},
	} {
		v := triton(config).with(tree{"m/1/model.onnx": onnxFile(want.file)}).version(t)
		require.Equal(t, []tensor.Info{fp32("x", want.served...)}, v.Inputs, config)
		require.Equal(t, want.batch, v.Batch, config)
	}
}

func TestTritonMaxBatchSizeAloneDoesNotAskForMerging(t *testing.T) {
	require.True(t, triton("max_batch_size: 4").version(t).BatchNeedsProof())
	require.False(t, triton("max_batch_size: 1").version(t).BatchNeedsProof())
	require.False(t, triton("max_batch_size: 4 dynamic_batching {}").version(t).BatchNeedsProof())
	require.False(t, triton("max_batch_size: 4").with(tree{"m/model.yaml": "extends: config.pbtxt\nbatch: true"}).version(t).BatchNeedsProof())
}

func TestTritonScheduling(t *testing.T) {
	v := triton(`max_batch_size: 4 instance_group {kind: KIND_CPU}
		dynamic_batching {preserve_ordering: true default_queue_policy {max_queue_size: 10 default_timeout_microseconds: 2500000}}`).version(t)
	require.Equal(t, spec.Queue{MaxRequests: 18, MaxBytes: 16 << 20, Timeout: 2500 * time.Millisecond}, v.Queue)
	require.Equal(t, []any{2, true, time.Minute, (*spec.GPU)(nil)}, []any{v.Instances, v.Ordered, v.Timeout, v.GPU})

	v = triton("max_batch_size: 4 dynamic_batching {max_queue_delay_microseconds: 90000000}").version(t)
	require.Equal(t, 91*time.Second, v.Queue.Timeout)
	require.Equal(t, &spec.GPU{Memory: 1280 << 20, Optional: true}, v.GPU)
}

func TestTritonPriorityLevels(t *testing.T) {
	v := triton("max_batch_size: 4 dynamic_batching {priority_levels: 5 default_priority_level: 3}").version(t)
	require.Equal(t, spec.Levels{Count: 5, Default: 3}, v.Levels())
	require.Contains(t, triton("max_batch_size: 4 dynamic_batching {priority_levels: 2}").failure(t), "default_priority_level must be from 1 to 2")
}

func TestTritonVersionPolicies(t *testing.T) {
	versions := tree{"m/2/model.onnx": dynamicONNX(), "m/10/model.onnx": dynamicONNX(), "m/0/model.onnx": ""}
	for policy, want := range map[string]string{"": "10", "latest {num_versions: 2}": "2 10", "all {}": "1 2 10", "specific {versions: [10, 1]}": "1 10"} {
		folders := load(t, triton("version_policy {"+policy+"}").with(versions).write(t))
		require.Equal(t, strings.Fields(want), folders[0].Model.VersionNames(), policy)
	}
}

func TestTritonMistakes(t *testing.T) {
	for want, files := range map[string]tree{
		`m/config.pbtxt:2: inputs[0].name is "w", which is not among`:              triton("\ninput {name: 'w'}"),
		`m/config.pbtxt:2: inputs[0].datatype is INT8, but in model.onnx "x" is`:   triton("\ninput {name: 'x' data_type: TYPE_INT8}"),
		`:2: with max_batch_size 8, input "x" has shape [-1, -1, 4], but in the`:   triton("max_batch_size: 8\ninput {name: 'x' dims: [-1, 4]}"),
		`:1: max_batch_size is 8, so dimension 0 must be -1`:                       triton("max_batch_size: 8").with(tree{"m/1/model.onnx": onnxFile(tensor.Shape{1, 4})}),
		`the sizes in [-1, 5] multiply to 5, and those in [-1, 4] to 4`:            triton("max_batch_size: 8 input {name: 'x' dims: 5 reshape {shape: 4}}"),
		`names "gone.txt", which is not a file`:                                    triton("output {name: 'y' label_filename: 'gone.txt'}"),
		`there is no other.onnx in m/1`:                                            triton("default_model_filename: 'other.onnx'"),
		`version_policy names version 3, but there is no folder 3/`:                triton("version_policy {specific {versions: 3}}"),
		`m/1700000000 cannot be a version`:                                         triton("").with(tree{"m/1700000000/model.onnx": ""}),
		`m/config.pbtxt:1: Triton's "openvino" backend is not supported`:           triton("backend: 'openvino'"),
		`m/1/model.savedmodel/saved_model.pb: Triton's "tensorflow" backend`:       {"m/config.pbtxt": "", "m/1/model.savedmodel/saved_model.pb": ""},
		`m/model.yaml:1: extends names config.pbtxt, which is not in`:              {"m/model.yaml": "extends: config.pbtxt"},
		`e/config.pbtxt:3: "lost" is neither an input of the ensemble nor a value`: triton("").with(tree{"e/config.pbtxt": tritonEnsemble(tritonStep("m", "lost", "OUT"))}),
		`e/config.pbtxt:4: output_map gives "OUT" a second source`: triton("").with(
			tree{"e/config.pbtxt": tritonEnsemble(tritonStep("m", "IN", "OUT") + tritonStep("m", "IN", "OUT"))}),
	} {
		require.Contains(t, files.failure(t), want)
	}
}

func TestTritonEnsembles(t *testing.T) {
	folders, refused, log := triton("output {name: 'y' label_filename: 'labels.txt'}").with(tree{
		"m/labels.txt":       "a\r\n\r\n[c]\r\nd, e\r\n",
		"twice/config.pbtxt": "name: 'other' version_policy {specific {versions: 7}} " + tritonEnsemble(tritonStep("m", "between", "OUT")+tritonStep("m", "IN", "between")),
		"outer/config.pbtxt": tritonEnsemble(tritonStep("plan", "IN", "OUT")),
		"plan/1/model.plan":  "",
		"samples/1/a.png":    "",
	}).loadRepository(t)
	require.Equal(t, []string{"m", "twice"}, modelNames(folders))
	v := folders[1].Model.Latest()
	require.Equal(t, 7, v.Number)
	require.Equal(t, []spec.Step{
		{Name: "m", Model: "m", Inputs: map[string]string{"x": "m-2.y"}},
		{Name: "m-2", Model: "m", Inputs: map[string]string{"x": "IN"}},
	}, v.Ensemble.Steps)
	require.Equal(t, map[string][]string{"OUT": {"a", "", "[c]", "d, e"}}, v.Labels)
	require.Len(t, refused, 2)
	require.Contains(t, refused["plan"], `"tensorrt" backend is not supported`)
	require.Equal(t, `outer/config.pbtxt:1: the ensemble needs model "plan", which cannot be served`, refused["outer"])
	require.Contains(t, log, "(the folder's name is served) in twice")
}

func TestAConfigInAVersionFolderIsNamed(t *testing.T) {
	folders, refused, log := triton("").with(tree{
		"chain/1/config.pbtxt": tritonEnsemble(tritonStep("m", "IN", "OUT")),
		"bare/1/config.pbtxt":  "max_batch_size: 8",
		"bare/1/model.onnx":    dynamicONNX(),
	}).loadRepository(t)
	require.Equal(t, []string{"bare", "m"}, modelNames(folders))
	require.Equal(t, map[string]string{"chain": "chain/1/config.pbtxt is not read there; move it up into chain"}, refused)
	require.Contains(t, log, "1/config.pbtxt (to use it, move it up into the model's folder)")
}

func TestOwnModelsStayAllOrNothing(t *testing.T) {
	options := modeldir.Options{Refuse: func(string, error) { t.Error("a model was left out") }}
	require.Contains(t, failure(t, triton("").with(tree{"own/model.yaml": "bach: true"}).write(t), options), "unknown key")
	require.Contains(t, failure(t, triton("backend: 'dali'").write(t), options), "dali")
}

func TestAClassModelBesideTritonsModels(t *testing.T) {
	const class = "class Model:\n    def predict(self, x: int) -> int: ...\n"
	options := modeldir.Options{NoCode: true, Refuse: func(_ string, reason error) { t.Error(reason) }}
	files := triton("").with(tree{"ranker/1/model.py": class, "exported/1/model.py": class, "exported/1/model.onnx": dynamicONNX()})
	folders, err := modeldir.Load(t.Context(), files.write(t), readers, nil, options)
	require.NoError(t, err)
	ofTriton := map[string]bool{}
	for _, folder := range folders {
		ofTriton[folder.Model.Name] = folder.Triton
	}
	require.Equal(t, map[string]bool{"m": true, "exported": true, "ranker": false}, ofTriton)
}

func TestModelYAMLBesideConfig(t *testing.T) {
	files := triton("max_batch_size: 8 instance_group {count: 3}")
	v := files.with(tree{"m/model.yaml": "extends: config.pbtxt\ngpu: {memory: 6GiB}\ntasks: {attempts: 9}"}).version(t)
	require.Equal(t, []any{8, 3, 9, &spec.GPU{Memory: 6 << 30}}, []any{v.Batch.MaxRows, v.Instances, v.Tasks.Attempts, v.GPU})
	require.Nil(t, files.with(tree{"m/model.yaml": "extends: config.pbtxt\ngpu:"}).version(t).GPU)

	v = tree{
		"m/config.pbtxt": "backend: 'python' input {name: 'x' data_type: TYPE_FP32 dims: 4} output {name: 'y' data_type: TYPE_FP32 dims: 3}",
		"m/model.yaml":   "extends: config.pbtxt\nruntime: python", "m/1/model.py": "",
	}.version(t)
	require.Equal(t, []tensor.Info{fp32("y", 3)}, v.Outputs)

	folders, _, log := triton("not even text {").with(tree{"m/model.yaml": "instances: 2\ntasks: {attempts: 3}", "plan/1/model.plan": ""}).loadRepository(t)
	require.Equal(t, []string{"m"}, modelNames(folders))
	require.Equal(t, "5b30fa38f259e409f088cfce5e7d3a9e", folders[0].Model.Latest().Revision, "the revision that this folder has always had")
	require.Contains(t, log, "add `extends: config.pbtxt`")
}

func TestConfigSavedOnWindows(t *testing.T) {
	const config = "# Größe\nmax_batch_size: 8\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(config)
	require.NoError(t, err)
	for _, saved := range []string{wide, "\ufeff" + strings.ReplaceAll(config, "\n", "\r\n"), strings.ReplaceAll(config, "öß", "\xf6\xdf")} {
		require.Equal(t, triton(config).version(t).Revision, triton(saved).with(tree{"m/1/.DS_Store": "", ".git/1/model.py": ""}).version(t).Revision)
	}
	const parameter = "# \xf6\x00\nparameters {key: \"city\" value {string_value: \"# P\xf8erov\"}}"
	for _, saved := range []string{parameter, strings.TrimPrefix(wide, "\xff\xfe")} {
		require.Contains(t, triton(saved).failure(t), "config.pbtxt:2: this line is not UTF-8")
	}
}

func TestLabels(t *testing.T) {
	own := func(labels string) tree {
		return tree{"m/model.onnx": dynamicONNX(), "m/model.yaml": "outputs: [{name: y, labels: " + labels + "}]"}
	}
	require.Equal(t, map[string][]string{"y": {"a", "2"}}, own("[a, 2]").version(t).Labels)
	require.Equal(t, map[string][]string{"y": {"a", "b"}}, own("l.json").with(tree{"m/l.json": `{"1": "b", "0": "a"}`}).version(t).Labels)

	many := tree{"m/l.txt": strings.Repeat("label\n", 60_000)}
	require.Contains(t, own("l.txt").with(many).failure(t), "has room for 409600")
	folders, _, log := triton("output {name: 'y' label_filename: 'l.txt'}").with(many).loadRepository(t)
	require.Empty(t, folders[0].Model.Latest().Labels)
	require.Contains(t, log, "has room for 409600")
}

func TestReshapeKey(t *testing.T) {
	own := func(keys string) tree { return tree{"m/model.onnx": dynamicONNX(), "m/model.yaml": keys} }
	v := own("inputs: [{name: x, shape: [-1, 2, 2], reshape: [-1, 4]}]").version(t)
	require.Equal(t, spec.Reshapes{Inputs: map[string]tensor.Shape{"x": {-1, 4}}}, v.Reshapes)
	for keys, want := range map[string]string{
		"inputs: [{name: x, reshape: [-1, 4]}]":                                        "needs a shape beside it",
		"inputs: [{name: x, shape: [4], reshape: [-1, 4]}]":                            "the same number of -1",
		"inputs: [{name: x, shape: [-1, 4], reshape: [-1, 2, 2]}]":                     `but in model.onnx "x" has shape [-1, 4]`,
		"inputs: [{name: x, shape: [1, 2, 2], reshape: [1, 4]}]\nbatch: {max_rows: 1}": "must start with -1",
	} {
		require.Contains(t, own(keys).failure(t), want)
	}
}
