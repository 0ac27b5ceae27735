package pretrained_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/foldertest"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

type files = foldertest.Files

const header = `{"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, "__metadata__": {"format": "pt"}}`

var safetensors = string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "1234"

// saved is a model of transformers, with more keys in its config.
func saved(architecture, more string) files {
	return files{
		"config.json":       `{"architectures": ["` + architecture + `"], "model_type": "bert", "hidden_size": 8, "max_position_embeddings": 512` + more + `}`,
		"model.safetensors": safetensors, "tokenizer.json": "{}", "tokenizer_config.json": `{"model_max_length": 1e30}`,
	}
}

func modules(classes ...string) string {
	items := []string{`{"idx": 0, "path": "", "type": "sentence_transformers.models.Transformer"}`}
	for _, class := range classes {
		items = append(items, `{"path": "`+class+`", "type": "sentence_transformers.models.`+class+`"}`)
	}
	return "[" + strings.Join(items, ",") + "]"
}

var (
	classifier = saved("BertForSequenceClassification", "")
	embedder   = saved("BertModel", "").With(files{
		"modules.json": modules("Pooling", "Normalize"), "sentence_bert_config.json": `{"max_seq_length": 256}`,
		"Pooling/config.json": `{"word_embedding_dimension": 8, "pooling_mode_mean_tokens": true, "pooling_mode_cls_token": true}`,
	})
	processor = files{"preprocessor_config.json": "{}"}
)

// repository is a Hub with one repository, which notes what is downloaded.
type repository struct {
	files   files
	dir     string
	fetched []string
}

func (r *repository) Resolve(context.Context, string, []string) (pinned []spec.HubFile, _ error) {
	for name, content := range r.files {
		pinned = append(pinned, spec.HubFile{Path: name, Repo: "o/r", RepoPath: name, Size: int64(len(content))})
	}
	return pinned, nil
}

func (r *repository) Fetch(_ context.Context, file spec.HubFile) (string, error) {
	r.fetched = append(r.fetched, file.Path)
	return filepath.Join(r.dir, file.Path), nil
}

func read(t *testing.T, folder files, hub modeldir.Hub) (*spec.Version, error) {
	folders, err := modeldir.Load(t.Context(), folder.Write(t, "saved"), runtimes.Readers(), nil, modeldir.Options{Hub: hub, NoCode: true})
	if err != nil {
		return nil, err
	}
	require.Len(t, folders, 1)
	require.Equal(t, "saved", folders[0].Model.Name)
	return folders[0].Model.Latest(), nil
}

func mustRead(t *testing.T, folder files, hub modeldir.Hub) (v *spec.Version, settings map[string]any) {
	v, err := read(t, folder, hub)
	require.NoError(t, err)
	if v.With != nil {
		require.NoError(t, json.Unmarshal(v.With, &settings))
	}
	return v, settings
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestEachKindIsRecognised(t *testing.T) {
	const one = `, "id2label": {"0": "LABEL_0"}`
	for _, c := range []struct {
		folder             files
		inputs, first, how string
	}{
		{embedder, "text", "embedding", ""},
		{classifier, "text", "label", "Softmax"},
		{saved("BertForSequenceClassification", `, "problem_type": "multi_label_classification"`), "text", "label", "Sigmoid"},
		{saved("BertForSequenceClassification", one+`, "problem_type": "regression"`), "text", "label", "Identity"},
		{saved("BertForSequenceClassification", one), "query document", "score", "Sigmoid"},
		{saved("BertForSequenceClassification", one+`, "sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"`), "query document", "score", "Identity"},
		{saved("BertForSequenceClassification", one).With(files{"model.yaml": "kind: text-classification\nactivation: tanh"}), "text", "label", "Tanh"},
		{saved("BertForTokenClassification", ""), "text", "entities", ""},
		{saved("ViTForImageClassification", "").With(processor), "image", "label", "Softmax"},
		{saved("DetrForObjectDetection", "").With(processor), "image", "objects", ""},
		{saved("Wav2Vec2ForCTC", "").With(processor), "audio", "text", ""},
	} {
		v, settings := mustRead(t, c.folder, nil)
		require.Equal(t, []any{c.inputs, c.first, c.how}, []any{strings.Join(tensor.NameList(v.Inputs), " "), v.Outputs[0].Name, settings["activation"]})
		require.True(t, v.Typed.ListsAreRows && v.Batch != nil && v.GPU.Optional)
	}
}

func TestTheRepositoryGivesDefaultsAndModelYAMLOverridesThem(t *testing.T) {
	v, settings := mustRead(t, embedder, nil)
	require.Equal(t, []any{"cls", "mean"}, settings["pooling"])
	require.Equal(t, tensor.Shape{-1, 16}, v.Outputs[0].Shape)
	require.JSONEq(t, `{"max_length": 256, "normalize": true, "truncate": true, "prompt": "", "prompt_name": "", "dimensions": 16}`, string(v.Parameters))

	v, settings = mustRead(t, embedder.With(files{"model.yaml": "pooling: max\nparameters: {max_length: 64, normalize: false, prompt: 'q: '}\n" +
		"batch: {max_rows: 4}\ngpu: {memory: 1GiB}\nqueue: {timeout: 5s}"}), nil)
	require.Equal(t, []any{"max"}, settings["pooling"])
	require.JSONEq(t, `{"max_length": 64, "normalize": false, "truncate": true, "prompt": "q: ", "prompt_name": "", "dimensions": 8}`, string(v.Parameters))
	require.Equal(t, []any{4, spec.GPU{Memory: 1 << 30}, 5 * time.Second}, []any{v.Batch.MaxRows, *v.GPU, v.Timeout})

	v, _ = mustRead(t, embedder.With(files{"model.yaml": "parameters: {dimensions: 4}"}), nil)
	require.Equal(t, tensor.Shape{-1, 4}, v.Outputs[0].Shape)
	_, err := read(t, embedder.With(files{"model.yaml": "parameters: {dimensions: 17}"}), nil)
	require.ErrorContains(t, err, "from 1 to 16")

	v, _ = mustRead(t, saved("RobertaForSequenceClassification", `, "model_type": "roberta", "max_position_embeddings": 514`), nil)
	require.Contains(t, v.Parameters, `"max_length":512`)
}

func TestOnlyWhatIsNeededIsTakenFromARepository(t *testing.T) {
	hub := &repository{files: embedder.With(files{
		"pytorch_model.bin": "x", "tf_model.h5": "x", "openvino/openvino_model.xml": "x", "train.py": "x", "requirements.txt": "x",
	})}
	hub.dir = hub.files.Write(t, "saved")
	pinned := func(config string) (names []string) {
		v, _ := mustRead(t, files{"model.yaml": "source: hf://o/r\n" + config}, hub)
		for _, file := range v.HubFiles {
			names = append(names, file.Path)
		}
		return names
	}
	needed := []string{"config.json", "model.safetensors", "modules.json", "sentence_bert_config.json", "tokenizer.json", "tokenizer_config.json"}
	require.Equal(t, needed, pinned(""))
	require.NotContains(t, hub.fetched, "model.safetensors", "a push needs no weights")
	require.ElementsMatch(t, append(slices.Clone(needed), "train.py", "requirements.txt"), pinned("trust_remote_code: true"))

	hub.files["model.py"] = "raise SystemExit"
	_, err := read(t, files{"model.yaml": "source: hf://o/r"}, hub)
	require.ErrorContains(t, err, "the runtime is ambiguous")
	require.Equal(t, needed, pinned("runtime: transformers"))
}

func TestAnExportIsPreferredButOtherCluesWin(t *testing.T) {
	export, other := readFile(t, "testdata/encoder.onnx"), readFile(t, "../onnx/testdata/add.onnx")
	exported := embedder.With(files{"onnx/model.onnx": export, "onnx/model_O4.onnx": export, "checkpoint-5/state.json": "{}"})
	v, settings := mustRead(t, exported, nil)
	require.Equal(t, "onnx/model.onnx", settings["weights"])
	for _, file := range v.Files {
		require.NotContains(t, []string{"model.safetensors", "onnx/model_O4.onnx", "checkpoint-5/state.json"}, file.Path)
	}
	for want, folder := range map[string]files{
		"model.safetensors":  embedder.With(files{"onnx/model.onnx": other}),
		"onnx/model_O4.onnx": exported.With(files{"model.yaml": "weights: onnx/model_O4.onnx"}),
		"onnx/model.onnx":    exported.With(files{"model.yaml": "instances: 2"}),
	} {
		_, settings = mustRead(t, folder, nil)
		require.Equal(t, want, settings["weights"])
	}

	hub := &repository{files: exported, dir: exported.Write(t, "saved")}
	for i, c := range []struct {
		folder files
		want   spec.Runtime
	}{
		{embedder.With(files{"model.py": "#"}), spec.RuntimePython},
		{embedder.With(files{"model.onnx": export}), spec.RuntimeONNX},
		{exported.With(files{"model.yaml": "batch: {pad: {input_ids: 0}}"}), spec.RuntimeONNX},
		{files{"model.yaml": "source: hf://o/r"}, spec.RuntimeONNX},
		{files{"model.yaml": "source: hf://o/r\nruntime: transformers"}, "transformers"},
	} {
		v, _ := mustRead(t, c.folder, hub)
		require.Equal(t, c.want, v.Runtime, i)
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	yaml := func(text string) files { return embedder.With(files{"model.yaml": text}) }
	for want, folder := range map[string]files{
		`text-generation \(T5For.*write a model.py`:            saved("T5ForConditionalGeneration", ""),
		`zero-shot-classification.*write a model.py`:           saved("BartForSequenceClassification", `, "id2label": {"0": "neutral", "1": "ENTAILMENT"}`),
		`zero-shot-classification \(Bert`:                      classifier.With(files{"README.md": "---\r\npipeline_tag: zero-shot-classification\r\n---"}),
		`zero-shot-object-detection`:                           saved("OwlViTForObjectDetection", ""),
		`SparseEncoder`:                                        embedder.With(files{"config_sentence_transformers.json": `{"model_type": "SparseEncoder"}`}),
		"`pooling: mean`":                                      saved("BertModel", ""),
		`module sentence_transformers.models.CNN`:              embedder.With(files{"modules.json": modules("Pooling", "CNN")}),
		`sets config_args.is_causal`:                           embedder.With(files{"sentence_bert_config.json": `{"config_args": {"is_causal": false}}`}),
		"`trust_remote_code: true`":                            saved("BertForTokenClassification", `, "auto_map": {"AutoModel": "own.Model"}`),
		`activation "os.system"`:                               saved("BertForSequenceClassification", `, "id2label": {"0": "a"}, "sbert_ce_default_activation_function": "os.system"`),
		`model.safetensors is damaged or cut short.*again`:     embedder.With(files{"model.safetensors": safetensors[:len(safetensors)-1]}),
		`model.safetensors.*no whole header`:                   embedder.With(files{"model.safetensors": safetensors[:20]}),
		`pytorch_model.bin is damaged or cut short`:            embedder.Without("model.safetensors").With(files{"pytorch_model.bin": "PK\x03\x04"}),
		`model.onnx.*save it again`:                            embedder.With(files{"onnx/model.onnx": readFile(t, "testdata/encoder.onnx")[:60]}),
		`git lfs pull`:                                         embedder.With(files{"model.safetensors": "version https://git-lfs.github.com/spec/v1\n"}),
		`tokenizer.json is damaged or cut short`:               embedder.With(files{"tokenizer.json": `{"model": `}),
		`config.json is damaged or cut short`:                  classifier.With(files{"config.json": `{"architectures": [`}),
		`needs b.safetensors, which is missing`:                embedder.Without("model.safetensors").With(files{"model.safetensors.index.json": `{"weight_map": {"w": "b.safetensors"}}`}),
		`Pooling/config.json, which is missing`:                embedder.Without("Pooling/config.json"),
		`no tokenizer`:                                         classifier.Without("tokenizer.json"),
		`no preprocessor_config.json`:                          saved("ViTForImageClassification", ""),
		`model.yaml:1: pooling is "maen"; did you mean "mean"`: yaml("pooling: maen"),
		`did you mean "embeddings"`:                            yaml("kind: embedding"),
		`did you mean "max_length"`:                            yaml("parameters: {maxlength: 5}"),
		`from 1 to 512`:                                        yaml("parameters: {max_length: 513}"),
		`must be true or false`:                                yaml("parameters: {normalize: 1}"),
		`has 3 names, but the model has 2`:                     classifier.With(files{"model.yaml": "labels: [a, b, c]"}),
	} {
		_, err := read(t, folder, nil)
		require.Error(t, err, want)
		require.Regexp(t, want, err.Error())
	}
}
