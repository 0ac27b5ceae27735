package engine

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

const (
	// GGUFSuffix ends the name of a file of llama.cpp's.
	GGUFSuffix = ".gguf"

	configFile    = "config.json"
	tokenizerFile = "tokenizer_config.json"
	maxConfigSize = 32 << 20
	// usualQuantization is what llama.cpp itself takes from a repository that has several.
	usualQuantization = "Q4_K_M"
)

// partPattern matches the name of one part of a GGUF file that has been split.
var partPattern = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})(\.(?i:gguf))$`)

// IsGGUF goes by a file's name.
func IsGGUF(name string) bool { return strings.EqualFold(path.Ext(name), GGUFSuffix) }

// GGUFParts returns the name of the whole without its suffix, and the names of all its files, given that of any.
func GGUFParts(name string) (stem string, parts []string) {
	match := partPattern.FindStringSubmatch(name)
	if match == nil {
		return strings.TrimSuffix(name, path.Ext(name)), []string{name}
	}
	for i := 1; ; i++ {
		number := fmt.Sprintf("%05d", i)
		parts = append(parts, match[1]+"-"+number+"-of-"+match[3]+match[4])
		if number >= match[3] {
			return match[1], parts
		}
	}
}

func withSuffix(b *modeldir.Builder, suffix string) []string {
	return slices.DeleteFunc(b.Dir.Names(), func(name string) bool { return !strings.EqualFold(path.Ext(name), suffix) })
}

func contains(name, word string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(word))
}

// modelConfig is the part of transformers' config.json, or of its tokenizer's, that tells a language model.
type modelConfig struct {
	Architectures  []string `json:"architectures"`
	EncoderDecoder bool     `json:"is_encoder_decoder"`
	ChatTemplate   any      `json:"chat_template"`
	AutoMap        any      `json:"auto_map"`
}

// readConfig gives the zero value for a file that is missing.
func readConfig(files *modeldir.FileSet, name string) (config modelConfig, err error) {
	if !files.Has(name) {
		return config, nil
	}
	file, err := files.Open(name)
	if err != nil {
		return config, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigSize))
	if err == nil {
		err = json.Unmarshal(charset.Convert(text), &config)
	}
	if err != nil {
		return config, fmt.Errorf("%s is damaged or cut short (%w); copy, download or save it again", name, err)
	}
	return config, nil
}

// torchWeights lists the weights of the model in a folder, in one format.
func torchWeights(b *modeldir.Builder, dir string) []string {
	for _, pattern := range []string{"model*.safetensors", "pytorch_model*.bin"} {
		names := slices.DeleteFunc(b.Dir.Names(), func(name string) bool {
			matches, _ := path.Match(pattern, path.Base(name)) // The pattern is valid.
			return !matches || path.Dir(name) != dir
		})
		if len(names) > 0 {
			return names
		}
	}
	return nil
}

// languageModel names the file which shows that a folder is for an engine, or is empty. Where transformers' own
// weights lie beside GGUF files, they decide, since they need nothing that jetinfer cannot install.
func languageModel(b *modeldir.Builder) string {
	if len(torchWeights(b, ".")) == 0 {
		if files := withSuffix(b, GGUFSuffix); len(files) > 0 {
			return files[0]
		}
		return ""
	}
	config, _ := readConfig(b.Dir, configFile) // Package pretrained reports a damaged one.
	if len(config.Architectures) == 0 || config.EncoderDecoder || b.Dir.Has("modules.json") || b.Declares("kind") || b.Declares("pooling") {
		return ""
	}
	switch architecture := config.Architectures[0]; {
	case strings.HasSuffix(architecture, "ForCausalLM"), strings.HasSuffix(architecture, "LMHeadModel"):
		return configFile
	case strings.HasSuffix(architecture, "ForConditionalGeneration"):
		// Those that chat about images are among these.
		tokenizer, _ := readConfig(b.Dir, tokenizerFile)
		if tokenizer.ChatTemplate != nil || b.Dir.Has("chat_template.jinja") || b.Dir.Has("chat_template.json") {
			return configFile
		}
	}
	return ""
}

// chooseFolder takes a model as transformers saves it.
func (s *settings) chooseFolder(b *modeldir.Builder) error {
	s.Weights = path.Clean(s.Weights)
	if !b.Dir.Has(path.Join(s.Weights, configFile)) && b.Dir.Has(s.Weights) {
		s.Weights = path.Dir(s.Weights)
	}
	weights := torchWeights(b, s.Weights)
	if len(weights) == 0 || !b.Dir.Has(path.Join(s.Weights, configFile)) {
		return fmt.Errorf("there is no model for the engine: %s needs %s and model.safetensors, in the folder or from `source: hf://owner/repo`, and %s needs a %s file",
			s.Engine, configFile, llamaCpp, GGUFSuffix)
	}
	for _, name := range []string{configFile, tokenizerFile} {
		config, err := readConfig(b.Dir, path.Join(s.Weights, name))
		if err != nil {
			return err
		}
		if config.AutoMap != nil && !b.Declares(trustKey) {
			return fmt.Errorf("%s asks to run the repository's own Python code (auto_map); if you have read that and trust it, "+
				"set `%s: true` in model.yaml, or set it to false to use the engine's own class", name, trustKey)
		}
	}
	// Without a vocabulary transformers makes an empty tokenizer, for which every word is unknown.
	if !slices.ContainsFunc(b.Dir.Names(), func(name string) bool {
		known := slices.Contains([]string{"tokenizer.json", "vocab.json", "vocab.txt", "tekken.json"}, path.Base(name))
		return path.Dir(name) == s.Weights && (known || slices.Contains([]string{".model", ".spm", ".tiktoken"}, path.Ext(name)))
	}) {
		return fmt.Errorf("the model has no tokenizer, such as tokenizer.json; save that beside %s with tokenizer.save_pretrained", configFile)
	}
	s.TextOnly = s.Engine == transformers && !b.Dir.Has(path.Join(s.Weights, "preprocessor_config.json")) && !b.Dir.Has(path.Join(s.Weights, "processor_config.json"))
	return s.keep(b, weights, func(name string) bool {
		suffixes := []string{".json", ".txt", ".jinja", ".model", ".spm", ".tiktoken"}
		if s.Trusted {
			suffixes = append(suffixes, ".py")
		}
		// A repository's requirements are for its authors' scripts.
		return path.Dir(name) == s.Weights && slices.Contains(suffixes, path.Ext(name)) && name != "requirements.txt"
	})
}

// chooseGGUF takes one model among the files, with all its parts and its projector.
func (s *settings) chooseGGUF(b *modeldir.Builder) error {
	var models, projectors []string
	for _, name := range withSuffix(b, GGUFSuffix) {
		switch _, parts := GGUFParts(name); {
		case contains(path.Base(name), "mmproj"):
			projectors = append(projectors, name)
		case !slices.Contains(models, parts[0]):
			models = append(models, parts[0])
		}
	}
	if err := s.pickGGUF(b, models); err != nil {
		return err
	}
	_, files := GGUFParts(s.Weights)
	if _, given := findFlag(s.Args, "-mm", "--mmproj", "--no-mmproj"); !given && len(projectors) > 0 {
		// Several are one projector in different precisions.
		s.Projector = projectors[max(slices.IndexFunc(projectors, func(name string) bool { return contains(name, "f16") && !contains(name, "bf16") }), 0)]
		files = append(files, s.Projector)
	}
	_, named := findFlag(s.Args, "-mm", "--mmproj", "-mmu", "--mmproj-url")
	s.TextOnly = s.Projector == "" && !named
	for _, name := range files {
		if !b.Dir.Has(name) {
			return fmt.Errorf("%s is split into parts, and %s is missing", s.Weights, name)
		}
		if b.Dir.IsLocal(name) {
			if _, err := readGGUF(b.Dir, name); err != nil {
				return err
			}
		}
	}
	return s.keep(b, files, func(string) bool { return false })
}

func (s *settings) pickGGUF(b *modeldir.Builder, models []string) error {
	usual := slices.DeleteFunc(slices.Clone(models), func(name string) bool { return b.Dir.IsLocal(name) || !contains(name, usualQuantization) })
	_, named := GGUFParts(path.Clean(s.Weights))
	switch {
	case len(models) == 0:
		return fmt.Errorf("%s needs a %s file, in the folder or from `source: hf://owner/repo`; for transformers' own files, leave `%s` out", llamaCpp, GGUFSuffix, engineKey)
	case slices.Contains(models, named[0]):
		s.Weights = named[0]
	case s.Weights != "":
		return mistake(weightsKey, "is %q; %s", s.Weights, suggest.Hint(s.Weights, models))
	case len(models) == 1:
		s.Weights = models[0]
	case len(usual) == 1:
		s.Weights = usual[0]
		b.Log.Info("serving one of the repository's GGUF files; hf://owner/repo/FILE or `weights` names another", "model", b.Model, "file", s.Weights)
	default:
		return fmt.Errorf("there are several GGUF files (%s); give the path or the Hub id of one, or name it with `%s` in model.yaml", strings.Join(models, ", "), weightsKey)
	}
	return nil
}

// keep leaves out the weights that were not chosen, and what else a source has that the engine does not read.
func (s *settings) keep(b *modeldir.Builder, weights []string, reads func(name string) bool) error {
	for _, name := range weights {
		info, err := fs.Stat(b.Dir, name)
		if err != nil {
			return err
		}
		s.WeightBytes += info.Size()
	}
	args := strings.Join(s.Args, " ")
	b.Dir.Keep(func(name string) bool {
		// An argument may name a file, or a folder such as an adapter's.
		top, _, _ := strings.Cut(name, "/")
		spare := IsGGUF(name) || slices.Contains([]string{".safetensors", ".bin", ".pt", ".pth", ".onnx"}, path.Ext(name))
		own := b.Dir.IsLocal(name) && !spare
		return slices.Contains(weights, name) || reads(name) || own || strings.Contains(args, dirMark+"/"+top) || name == b.WarmupFile()
	})
	return nil
}
