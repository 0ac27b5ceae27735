package pretrained

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// poolingModes has each mode with its key in older saves, in the order in which those join them.
var poolingModes = [][2]string{
	{"cls", "pooling_mode_cls_token"}, {"max", "pooling_mode_max_tokens"}, {"mean", "pooling_mode_mean_tokens"},
	{"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"}, {"weightedmean", "pooling_mode_weightedmean_tokens"},
	{"lasttoken", "pooling_mode_lasttoken"},
}

// module is an item of modules.json.
type module struct {
	Path string `json:"path"`
	Type string `json:"type"`
}

// class is empty for a module that is not sentence-transformers' own. Its packages move between releases.
func (m module) class() string {
	if !strings.HasPrefix(m.Type, "sentence_transformers.") {
		return ""
	}
	return m.Type[strings.LastIndex(m.Type, ".")+1:]
}

func (m module) refusal() error {
	return fmt.Errorf("%s has the module %s in a form that is not served without code, which takes a Transformer, a Pooling, "+
		"and then any of Dense, LayerNorm and Normalize. To serve it, %s", modulesFile, m.Type, writeAClass)
}

// layer is a module that follows the pooling.
type layer struct {
	Type       string `json:"type"`
	Weights    string `json:"weights"`
	Activation string `json:"activation"`
	Residual   bool   `json:"residual"`
}

// readModules follows modules.json, or `pooling` where there is none.
func (f *folder) readModules() error {
	if f.Kind != embeddings && f.Kind != crossEncoder {
		return nil
	}
	if err := f.readTransformer(); err != nil {
		return err
	}
	rest := f.modules[min(1, len(f.modules)):]
	if f.Kind == crossEncoder {
		if len(rest) > 0 {
			return rest[0].refusal()
		}
		return nil
	}
	tokenWidth := cmp.Or(f.config.HiddenSize, f.config.Dim, f.config.DModel, f.config.NEmbd)
	if len(rest) > 0 {
		var err error
		tokenWidth, err = f.readPooling(rest[0])
		if err != nil {
			return err
		}
		rest = rest[1:]
	}
	if err := f.overridePooling(); err != nil {
		return err
	}
	f.Width = tokenWidth * len(f.Pooling)
	for _, m := range rest {
		if err := f.readLayer(m); err != nil {
			return err
		}
	}
	// A last Normalize becomes a parameter, which a request may turn off.
	if last := len(f.Layers) - 1; last >= 0 && f.Layers[last].Type == "Normalize" {
		f.Layers, f.normalize = f.Layers[:last], true
	}
	f.Width = min(f.Width, cmp.Or(f.library.TruncateDim, f.Width))
	if f.Width <= 0 {
		return fmt.Errorf("the model does not say how long its vectors are; %s", writeAClass)
	}
	return nil
}

// readTransformer refuses the settings that would change the answer and that the classes do not follow.
func (f *folder) readTransformer() error {
	i := slices.IndexFunc(f.b.Dir.Names(), func(name string) bool {
		found, _ := path.Match("sentence_*_config.json", path.Base(name))
		return found && path.Dir(name) == f.Folder
	})
	if i < 0 || len(f.modules) == 0 {
		return nil
	}
	name := f.b.Dir.Names()[i]
	var own struct {
		MaxLength int            `json:"max_seq_length"`
		LowerCase bool           `json:"do_lower_case"`
		Task      string         `json:"transformer_task"`
		Output    string         `json:"module_output_name"`
		Modality  map[string]any `json:"modality_config"`
	}
	var all map[string]any
	if err := cmp.Or(readJSON(f.b.Dir, name, &own), readJSON(f.b.Dir, name, &all)); err != nil {
		return err
	}
	f.maxLength, f.LowerCase = own.MaxLength, own.LowerCase
	var unknown []string
	if !slices.Contains([]string{"", "feature-extraction", "sequence-classification"}, own.Task) {
		unknown = append(unknown, "transformer_task")
	}
	if own.Modality["message"] != nil || own.Output == "sentence_embedding" {
		unknown = append(unknown, "modality_config")
	}
	harmless := []string{"trust_remote_code", "padding_side", "add_pooling_layer", "attn_implementation", "dtype", "torch_dtype", "use_cache"}
	for _, key := range []string{"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs", "processing_kwargs"} {
		options, _ := all[key].(map[string]any)
		for _, option := range sortedKeys(options) {
			if limit, ok := options[option].(float64); ok && option == "model_max_length" {
				f.maxLength = int(min(limit, mostTokens))
			} else if !slices.Contains(harmless, option) {
				unknown = append(unknown, key+"."+option)
			}
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%s sets %s, which only sentence-transformers itself follows. To serve the model, %s", name, strings.Join(unknown, ", "), writeAClass)
	}
	return nil
}

// readPooling returns the length of a token's vector.
func (f *folder) readPooling(m module) (int, error) {
	if m.class() != "Pooling" {
		return 0, m.refusal()
	}
	name := path.Join(m.Path, configFile)
	if !f.b.Dir.Has(name) {
		return 0, fmt.Errorf("%s names %s, which is missing; copy the whole folder", modulesFile, name)
	}
	var own struct {
		Width    int   `json:"embedding_dimension"`
		OldWidth int   `json:"word_embedding_dimension"`
		Modes    modes `json:"pooling_mode"`
		Include  *bool `json:"include_prompt"`
	}
	var all map[string]any
	if err := cmp.Or(readJSON(f.b.Dir, name, &own), readJSON(f.b.Dir, name, &all)); err != nil {
		return 0, err
	}
	f.Pooling, f.SkipPrompt = own.Modes, own.Include != nil && !*own.Include
	for _, mode := range poolingModes {
		if own.Modes == nil && all[mode[1]] == true {
			f.Pooling = append(f.Pooling, mode[0])
		}
	}
	if f.Pooling == nil {
		f.Pooling = []string{"mean"}
	}
	return cmp.Or(own.Width, own.OldWidth), nil
}

// modes is a list, where a single one needs no brackets.
type modes []string

func (m *modes) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(m))
}

func (f *folder) overridePooling() error {
	var one string
	if f.b.Decode(poolingKey, &one) == nil && one != "" {
		f.Pooling = []string{one}
	} else if f.b.Declares(poolingKey) {
		f.Pooling = nil
		if err := f.b.Decode(poolingKey, &f.Pooling); err != nil {
			return err
		}
	}
	known := make([]string, len(poolingModes))
	for i, mode := range poolingModes {
		known[i] = mode[0]
	}
	if len(f.Pooling) == 0 {
		return mistake(poolingKey, "is needed, since the model has no Pooling module; use one of %s", strings.Join(known, ", "))
	}
	for _, mode := range f.Pooling {
		if !slices.Contains(known, mode) {
			return unknownChoice(poolingKey, mode, known)
		}
	}
	return nil
}

func (f *folder) readLayer(m module) (err error) {
	var own struct {
		In         int    `json:"in_features"`
		Out        int    `json:"out_features"`
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		Input      string `json:"module_input_name"`
		Output     string `json:"module_output_name"`
	}
	if err := readJSON(f.b.Dir, path.Join(m.Path, configFile), &own); err != nil {
		return err
	}
	const pooled = "sentence_embedding"
	if cmp.Or(own.Input, pooled) != pooled || cmp.Or(own.Output, pooled) != pooled {
		return m.refusal()
	}
	l := layer{Type: m.class(), Residual: own.Residual}
	switch l.Type {
	case "Dropout":
		return nil
	case "Normalize":
		f.Layers = append(f.Layers, l)
		return nil
	case "Dense":
		if own.In != f.Width {
			return fmt.Errorf("%s takes vectors of %d numbers, but gets %d; check `%s`, or copy the whole folder again", m.Path, own.In, f.Width, poolingKey)
		}
		f.Width = own.Out
		l.Activation, err = torchActivation(cmp.Or(own.Activation, "torch.nn.Tanh"))
	case "LayerNorm":
	default:
		return m.refusal()
	}
	l.Weights = f.firstOf(m.Path, "model.safetensors", "pytorch_model.bin")
	if l.Weights == "" {
		return fmt.Errorf("%s has no model.safetensors; copy the whole folder", m.Path)
	}
	f.Layers = append(f.Layers, l)
	return err
}
