package pretrained

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

const (
	configFile       = "config.json"
	modulesFile      = "modules.json"
	libraryFile      = "config_sentence_transformers.json"
	tokenizerFile    = "tokenizer_config.json"
	preprocessorFile = "preprocessor_config.json"
	maxConfigSize    = 32 << 20
	// mostTokens is above any real limit. A tokenizer without one says 1e30.
	mostTokens = 1 << 24
)

// activations are the classes of PyTorch that base.py has too.
var activations = []string{"Identity", "Sigmoid", "Softmax", "Tanh", "ReLU", "GELU", "SiLU"}

// offsetPositions are the model types whose first two positions are not for tokens.
var offsetPositions = []string{
	"roberta", "xlm-roberta", "xlm-roberta-xl", "roberta-prelayernorm", "camembert", "mpnet", "longformer", "luke", "data2vec-text", "xmod", "ibert",
}

// config is transformers' config.json.
type config struct {
	Architectures []string          `json:"architectures"`
	ModelType     string            `json:"model_type"`
	Labels        map[string]string `json:"id2label"`
	ProblemType   string            `json:"problem_type"`
	HiddenSize    int               `json:"hidden_size"`
	Dim           int               `json:"dim"`
	DModel        int               `json:"d_model"`
	NEmbd         int               `json:"n_embd"`
	Positions     int               `json:"max_position_embeddings"`
	NPositions    int               `json:"n_positions"`
	// These two are where older cross-encoders name their activation.
	CrossEncoder *struct {
		Activation string `json:"activation_fn"`
	} `json:"sentence_transformers"`
	OldActivation string `json:"sbert_ce_default_activation_function"`
	// Timm is set in a config of timm's, which transformers also loads.
	Timm    *struct{} `json:"pretrained_cfg"`
	Classes int       `json:"num_classes"`
}

// library is config_sentence_transformers.json.
type library struct {
	ModelType     string            `json:"model_type"`
	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	Activation    string            `json:"activation_fn"`
	TruncateDim   int               `json:"truncate_dim"`
}

// folder is one version while it is read. Its settings are filled stage by stage.
type folder struct {
	settings
	b       *modeldir.Builder
	config  config
	library library
	modules []module
	kind    kind
	// normalize and maxLength become the defaults of parameters.
	normalize bool
	maxLength int
	// weights has every file of those that were chosen.
	weights []string
}

func has(files fs.FS, name string) bool {
	info, err := fs.Stat(files, name)
	return err == nil && !info.IsDir()
}

// readFile returns nil for a file that does not exist.
func readFile(files fs.FS, name string) ([]byte, error) {
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if len(data) > maxConfigSize {
		return nil, fmt.Errorf("%s has more than %d bytes, which is too many for a config", name, maxConfigSize)
	}
	return data, err
}

// readJSON leaves into as it is if there is no such file.
func readJSON(files fs.FS, name string, into any) error {
	data, err := readFile(files, name)
	if data == nil || err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is damaged or cut short (%w); %s", name, err, getAgain)
	}
	return nil
}

// isSaved looks for the libraries' own words, so that a file that is cut short, or cannot be fetched, still counts and gets its error.
func isSaved(files fs.FS) bool {
	mentions := func(name string, words ...string) bool {
		data, err := readFile(files, name)
		return err != nil || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(string(data), word) })
	}
	return mentions(modulesFile, `"idx"`, "sentence_transformers") || mentions(configFile, `"architectures"`, `"pretrained_cfg"`)
}

func readFolder(b *modeldir.Builder) (*folder, error) {
	f := &folder{b: b, settings: settings{Folder: "."}}
	if err := cmp.Or(readJSON(b.Dir, modulesFile, &f.modules), readJSON(b.Dir, libraryFile, &f.library)); err != nil {
		return nil, err
	}
	if len(f.modules) > 0 {
		if first := f.modules[0]; first.class() != "Transformer" {
			return nil, first.refusal()
		}
		f.Folder = path.Clean(f.modules[0].Path)
	}
	name := path.Join(f.Folder, configFile)
	if !b.Dir.Has(name) {
		return nil, fmt.Errorf("there is no %s, so this is not a whole model of transformers or sentence-transformers; for another kind, %s", name, writeAClass)
	}
	err := readJSON(b.Dir, name, &f.config)
	f.ModelType, f.Prompts = f.config.ModelType, f.library.Prompts
	return f, err
}

// labelCount is 2 for a config that names none, since transformers leaves its default out.
func (c config) labelCount() int { return cmp.Or(len(c.Labels), 2) }

// setActivation follows CrossEncoder for a cross-encoder, and transformers' pipelines for a classifier.
func (f *folder) setActivation() (err error) {
	classifies := f.Kind == textClassification || f.Kind == imageClassification
	switch c := f.config; {
	case f.b.Declares(activationKey) && !classifies && f.Kind != crossEncoder:
		return mistake(activationKey, "does not apply to a model of kind %s", f.Kind)
	case f.b.Declares(activationKey):
		var name string
		if err := f.b.Decode(activationKey, &name); err != nil {
			return err
		}
		i := slices.IndexFunc(activations, func(known string) bool { return strings.EqualFold(known, name) })
		if i < 0 {
			return unknownChoice(activationKey, name, activations)
		}
		f.Activation = activations[i]
	case f.Kind == crossEncoder:
		named := c.OldActivation
		if c.CrossEncoder != nil {
			named = cmp.Or(c.CrossEncoder.Activation, named)
		}
		f.Activation, err = torchActivation(cmp.Or(f.library.Activation, named, "torch.nn.Sigmoid"))
	case !classifies:
	case c.ProblemType == "regression":
		f.Activation = "Identity"
	case c.ProblemType == "multi_label_classification" || c.labelCount() == 1:
		f.Activation = "Sigmoid"
	default:
		f.Activation = "Softmax"
	}
	return err
}

// torchActivation takes a full name, such as torch.nn.modules.linear.Identity.
func torchActivation(full string) (string, error) {
	name := full[strings.LastIndex(full, ".")+1:]
	if !strings.HasPrefix(full, "torch.") || !slices.Contains(activations, name) {
		return "", fmt.Errorf("the activation %q is none of PyTorch's %s; %s", full, strings.Join(activations, ", "), writeAClass)
	}
	return name, nil
}

func (f *folder) setLabels() error {
	err := f.b.Decode(labelsKey, &f.Labels)
	switch {
	case err != nil || f.Labels == nil:
		return err
	case f.Kind == embeddings || f.Kind == crossEncoder || f.Kind == speechToText:
		return mistake(labelsKey, "does not apply to a model of kind %s", f.Kind)
	case len(f.Labels) != f.config.labelCount() && f.config.Timm == nil:
		return mistake(labelsKey, "has %d names, but the model has %d classes", len(f.Labels), f.config.labelCount())
	}
	return nil
}

// setMaxLength goes by model.yaml, then sentence-transformers' own limit, and then the tokenizer's and the network's.
func (f *folder) setMaxLength() error {
	if f.kind.media != "" {
		return nil
	}
	positions := cmp.Or(f.config.Positions, f.config.NPositions)
	if slices.Contains(offsetPositions, f.ModelType) {
		positions -= 2
	}
	if positions <= 0 {
		positions = mostTokens
	}
	const key = "parameters.max_length"
	if declared, ok := f.b.DeclaredParameters()["max_length"]; ok {
		f.maxLength, _ = strconv.Atoi(fmt.Sprint(declared))
		if f.maxLength < 1 || f.maxLength > positions {
			return mistake(key, "is %v; it must be a number of tokens from 1 to %d", declared, positions)
		}
		return nil
	}
	var tokenizer struct {
		Limit float64 `json:"model_max_length"`
		Old   float64 `json:"max_len"`
	}
	if err := readJSON(f.b.Dir, path.Join(f.Folder, tokenizerFile), &tokenizer); err != nil {
		return err
	}
	own := int(min(cmp.Or(tokenizer.Limit, tokenizer.Old, mostTokens), mostTokens))
	f.maxLength = min(cmp.Or(f.maxLength, own), positions)
	if f.maxLength < 1 || f.maxLength == mostTokens {
		return errors.New("the model does not say how many tokens it takes; set that in model.yaml, as in `parameters: {max_length: 512}`")
	}
	return nil
}

func (f *folder) setDimensions() error {
	declared, ok := f.b.DeclaredParameters()["dimensions"]
	if !ok || f.Kind != embeddings {
		return nil
	}
	width, _ := strconv.Atoi(fmt.Sprint(declared))
	if width < 1 || width > f.Width {
		return mistake("parameters.dimensions", "is %v; it must be a whole number from 1 to %d", declared, f.Width)
	}
	f.Width, f.Shortened = width, true
	return nil
}

// setParameters declares all that the class reads, which is how the gateway knows the options that it may pass on.
func (f *folder) setParameters() (err error) {
	defaults := map[string]any{}
	switch {
	case f.kind.media == "":
		defaults = map[string]any{"truncate": true, "max_length": f.maxLength}
	case f.Kind == objectDetection:
		defaults["threshold"] = 0.5
	case f.kind.class == whisper.class:
		defaults = map[string]any{"language": "", "prompt": "", "temperature": 0, "timestamps": false, "max_seconds": maxSeconds}
	case f.Kind == speechToText:
		defaults["max_seconds"] = maxSeconds
	}
	switch f.Kind {
	case embeddings:
		defaults["prompt_name"], defaults["prompt"], defaults["normalize"] = f.library.DefaultPrompt, "", f.normalize
		defaults["dimensions"] = f.Width
	case crossEncoder:
		defaults["prompt_name"], defaults["prompt"], defaults["raw_scores"] = f.library.DefaultPrompt, "", false
	}
	declared := f.b.DeclaredParameters()
	for _, name := range sortedKeys(declared) {
		standard, known := defaults[name]
		if !known {
			return mistake("parameters."+name, "is not one that a model of kind %s takes; %s", f.Kind, suggest.Hint(name, sortedKeys(defaults)))
		}
		if want := typeName(standard); typeName(declared[name]) != want {
			return mistake("parameters."+name, "is %v; it must be %s", declared[name], want)
		}
	}
	f.b.Parameters, err = infer.NewParameters(defaults)
	return err
}

func typeName(value any) string {
	switch value.(type) {
	case bool:
		return "true or false"
	case string:
		return "a text"
	case nil, []any, map[string]any:
		return "a structure"
	}
	return "a number"
}
