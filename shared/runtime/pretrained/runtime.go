// Package pretrained serves what sentence-transformers and transformers have saved, in a folder or on the Hub.
//
// A push reads only JSON files and the head of the weights, so it needs no Python and runs nothing. It decides the
// kind, and with that the signature, picks one set of weights, and leaves the others behind. A replica then runs one
// of the typed classes in the folder classes, on ONNX Runtime if the weights are an ONNX file, and else on PyTorch.
//
// The ONNX file runs in that class too, and not as an ensemble of tokenize, the file and pool. Such an ensemble takes
// four names in the mesh, and cannot follow a repository's prompts, Dense layers, activation or tokenizer_config.json.
package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// Name is the value of `runtime` in model.yaml.
const Name spec.Runtime = "transformers"

// The runtime's own keys of model.yaml.
const (
	kindKey       = "kind"
	weightsKey    = "weights"
	poolingKey    = "pooling"
	activationKey = "activation"
	labelsKey     = "labels"
	trustKey      = "trust_remote_code"
)

// Runtime is the load.Runtime of such folders.
type Runtime struct{}

// settings is a version's With, and what its class gets as the parameter `settings`. Its JSON form is stored data.
type settings struct {
	Kind      string `json:"kind"`
	ModelType string `json:"model_type"`
	// Folder has config.json and the tokenizer. It is "." except in old saves of sentence-transformers.
	Folder string `json:"folder"`
	// Weights is an ONNX file, a file of PyTorch's weights, or the index of several.
	Weights string `json:"weights"`
	Trusted bool   `json:"trust_remote_code"`
	// Activation turns logits into scores.
	Activation string `json:"activation"`
	// Labels stand in for those of config.json.
	Labels    []string          `json:"labels"`
	LowerCase bool              `json:"lower_case"`
	Prompts   map[string]string `json:"prompts"`
	// Pooling has modes whose vectors are joined, Layers follow that, and Width is the length of the result.
	Pooling    []string `json:"pooling"`
	SkipPrompt bool     `json:"skip_prompt"`
	Layers     []layer  `json:"layers"`
	Width      int      `json:"width"`
	// Shortened means that Width is the `dimensions` of model.yaml.
	Shortened bool `json:"shortened"`
}

// Traits implements load.Runtime.
func (Runtime) Traits() modeldir.Traits {
	return modeldir.Traits{
		Name: Name, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess}, Marks: marks,
		Keys: []string{kindKey, weightsKey, poolingKey, activationKey, labelsKey, trustKey, python.VersionKey},
	}
}

// marks passes over a config without weights, which is often another model's data.
func marks(file string) bool {
	dir, name := filepath.Split(file)
	if name != configFile && name != modulesFile {
		return false
	}
	files := os.DirFS(cmp.Or(dir, "."))
	return isSaved(files) && (name == modulesFile || slices.ContainsFunc(slices.Concat(onnxFiles, torchFiles), func(weights string) bool {
		return has(files, weights)
	}))
}

// Recognize yields to whatever serves the folder without this runtime, unless that is only a local onnx/ folder.
func (Runtime) Recognize(b *modeldir.Builder) modeldir.Clue {
	if !isSaved(b.Dir) || engine.Serves(b) {
		return modeldir.Clue{}
	}
	clue := modeldir.Clue{Evidence: configFile, Strength: modeldir.Layout}
	if b.Dir.Has(modulesFile) {
		clue.Evidence = modulesFile
	}
	tensors := b.Declares("inputs") || b.Declares("outputs") || b.Declares("batch", "pad")
	exports := slices.DeleteFunc(b.Dir.Names(), func(name string) bool { return !isONNX(name) })
	asked := slices.ContainsFunc([]string{kindKey, weightsKey, poolingKey, activationKey, labelsKey, trustKey}, func(key string) bool { return b.Declares(key) })
	switch {
	case b.Dir.Has("model.py") && !b.Dir.IsLocal("model.py") && !tensors && !b.Declares("typed"):
		// Nothing in model.yaml asks to run the repository's own model.py. A tie makes it say which it means.
		clue.Strength = modeldir.Strong
	case asked || len(exports) == 0:
	case tensors || !hasKnownKind(b):
		clue.Strength = modeldir.Fallback
	case !b.Dir.IsLocal(exports[0]):
		clue.Strength = modeldir.Fallback
		if !b.Dir.Has("model.py") && !b.Declares("op") && !b.Declares("steps") {
			b.Log.Info("serving the source's ONNX file, which takes tensors; for text or images, add `runtime: transformers`", "model", b.Model)
		}
	}
	return clue
}

func hasKnownKind(b *modeldir.Builder) bool {
	f, err := readFolder(b)
	if err == nil {
		_, err = f.detectKind()
	}
	return err == nil
}

// Describe passes a language model on to its own runtime, since a Hub id names this one before its files are known.
func (Runtime) Describe(ctx context.Context, b *modeldir.Builder) error {
	if engine.Serves(b) {
		return engine.Runtime{}.Describe(ctx, b)
	}
	for _, key := range []string{"inputs", "outputs"} {
		if b.Declares(key) {
			return mistake(key, "cannot be declared, since the model's kind gives them; for another signature, %s", writeAClass)
		}
	}
	f, err := readFolder(b)
	if err != nil {
		return err
	}
	for _, stage := range []func() error{
		func() error { return python.ChooseVersion(b) },
		f.chooseKind, f.readModules, f.setDimensions, f.setActivation, f.setLabels, f.setMaxLength,
		f.chooseWeights, f.checkRemoteCode, f.requirePreprocessor, f.setParameters,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	b.Dir.Keep(f.needs)
	f.kind.describe(b.Version, f.Width)
	// The estimate has room for CUDA itself and a run's activations, and for weights in half precision to be widened.
	b.GPUMemory = 3<<30 + 2*f.weightBytes()
	b.With, err = json.Marshal(f.settings)
	return err
}

// checkRemoteCode refuses to choose for the user, since transformers may have a class of the same name that answers otherwise.
func (f *folder) checkRemoteCode() error {
	if f.b.Declares(trustKey) {
		return f.b.Decode(trustKey, &f.Trusted)
	}
	for _, name := range []string{configFile, tokenizerFile, preprocessorFile} {
		var file struct {
			AutoMap any `json:"auto_map"`
		}
		if err := readJSON(f.b.Dir, path.Join(f.Folder, name), &file); err != nil {
			return err
		}
		// An ONNX file has the network's code compiled in.
		if file.AutoMap != nil && (name != configFile || !isONNX(f.Weights)) {
			return fmt.Errorf("%s asks to run the repository's own Python code (auto_map); if you have read that and trust it, "+
				"set `%s: true` in model.yaml, or set it to false to use transformers' own class for %q", name, trustKey, f.ModelType)
		}
	}
	return nil
}

// requirePreprocessor stops transformers from making an empty tokenizer, for which every word is unknown.
func (f *folder) requirePreprocessor() error {
	found := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return f.b.Dir.Has(path.Join(f.Folder, name)) })
	}
	vocabulary := found("tokenizer.json", "vocab.txt", "vocab.json") || slices.ContainsFunc(f.b.Dir.Names(), func(name string) bool {
		return path.Dir(name) == f.Folder && slices.Contains([]string{".model", ".spm", ".tiktoken"}, path.Ext(name))
	})
	switch {
	case f.kind.media != imageType && !vocabulary:
		return fmt.Errorf("the model has no tokenizer, such as tokenizer.json; save that beside %s with tokenizer.save_pretrained", configFile)
	case f.kind.media != "" && !found(preprocessorFile, "processor_config.json") && f.config.Timm == nil:
		return fmt.Errorf("the model has no %s; save that beside %s with processor.save_pretrained", preprocessorFile, configFile)
	}
	return nil
}

func mistake(key, format string, args ...any) error {
	return &spec.FieldError{Path: strings.Split(key, "."), Message: key + " " + fmt.Sprintf(format, args...)}
}

func unknownChoice(key, value string, choices []string) error {
	return mistake(key, "is %q; %s", value, suggest.Hint(value, choices))
}

func sortedKeys[V any](values map[string]V) []string { return slices.Sorted(maps.Keys(values)) }
