package pretrained

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The values of `kind`.
const (
	embeddings          = "embeddings"
	crossEncoder        = "cross-encoder"
	textClassification  = "text-classification"
	tokenClassification = "token-classification"
	imageClassification = "image-classification"
	objectDetection     = "object-detection"
	speechToText        = "speech-to-text"
)

const (
	imageType, audioType = "image/*", "audio/*"
	// maxSeconds is the longest recording by default. Whisper's features for it take about 1 GB.
	maxSeconds = 3600
	// speechTimeout lets a CPU finish a long recording.
	speechTimeout = 30 * time.Minute

	writeAClass = "write a model.py with a class Model whose load(self, context) reads the files in context.dir, " +
		"and whose predict has type hints; beside it, `source: hf://owner/repo` in model.yaml brings a repository's files"
)

// kind is one of the classes, with the signature that its hints give. The full tests call each, which shows that the two agree.
type kind struct {
	module, class string
	// inputs are texts, or one file of type media.
	inputs  []string
	media   string
	outputs []tensor.Info
	maxRows int
	// onnxOutputs are the names under which an export has what the class needs. Without any, it needs PyTorch.
	onnxOutputs []string
}

func output(name string, datatype tensor.Datatype, contentType string) tensor.Info {
	return tensor.Info{Name: name, Datatype: datatype, Shape: tensor.Shape{-1}, ContentType: contentType}
}

var (
	label, score     = output("label", tensor.Bytes, spec.ContentText), output("score", tensor.FP64, "")
	transcript       = output("text", tensor.Bytes, spec.ContentText)
	duration, tokens = output("duration", tensor.FP64, ""), output(spec.InputTokenCount, tensor.Int64, "")
	logits           = []string{"logits"}

	kinds = map[string]kind{
		embeddings: {
			module: "embeddings", class: "Embedder", inputs: []string{"text"}, maxRows: 32,
			outputs: []tensor.Info{output("embedding", tensor.FP32, ""), tokens}, onnxOutputs: []string{"last_hidden_state", "token_embeddings"},
		},
		crossEncoder: {
			module: "texts", class: "CrossEncoder", inputs: []string{"query", "document"}, maxRows: 32,
			outputs: []tensor.Info{score, tokens}, onnxOutputs: logits,
		},
		textClassification: {
			module: "texts", class: "TextClassifier", inputs: []string{"text"}, maxRows: 32,
			outputs: []tensor.Info{label, score, tokens}, onnxOutputs: logits,
		},
		tokenClassification: {
			module: "texts", class: "TokenClassifier", inputs: []string{"text"}, maxRows: 32,
			outputs: []tensor.Info{output("entities", tensor.Bytes, spec.ContentJSON), tokens}, onnxOutputs: logits,
		},
		imageClassification: {
			module: "images", class: "ImageClassifier", inputs: []string{"image"}, media: imageType, maxRows: 16,
			outputs: []tensor.Info{label, score}, onnxOutputs: logits,
		},
		objectDetection: {
			module: "images", class: "ObjectDetector", inputs: []string{"image"}, media: imageType, maxRows: 4,
			outputs: []tensor.Info{output("objects", tensor.Bytes, spec.ContentJSON)},
		},
		speechToText: {
			module: "speech", class: "CTC", inputs: []string{"audio"}, media: audioType, maxRows: 4,
			outputs: []tensor.Info{transcript, duration},
		},
	}
	whisper = kind{
		module: "speech", class: "Whisper", inputs: []string{"audio"}, media: audioType, maxRows: 4,
		outputs: []tensor.Info{transcript, duration, output("language", tensor.Bytes, spec.ContentText), output("segments", tensor.Bytes, spec.ContentJSON)},
	}

	// examples are by input, for the line that `up` prints. The files are one pixel and a moment of silence.
	examples = map[string]string{
		"text": `"Ada Lovelace lived in London."`, "query": `"Where did Ada live?"`, "document": `"Ada Lovelace lived in London."`,
		"image": `{"b64":"R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs="}`,
		"audio": `{"b64":"UklGRigAAABXQVZFZm10IBAAAAABAAEAgD4AAAB9AAACABAAZGF0YQQAAAAAAAAA"}`,
	}

	pipelineTagPattern = regexp.MustCompile(`(?m)^pipeline_tag:\s*["']?([\w-]+)`)
)

func (s settings) class() kind {
	if s.Kind == speechToText && s.ModelType == "whisper" {
		return whisper
	}
	return kinds[s.Kind]
}

// describe sets what is the same for all models of a kind, but for the width of an embedding.
func (k kind) describe(v *spec.Version, width int) {
	v.Inputs, v.Outputs = nil, slices.Clone(k.outputs)
	for _, name := range k.inputs {
		v.Inputs = append(v.Inputs, output(name, tensor.Bytes, cmp.Or(k.media, spec.ContentText)))
	}
	if width > 0 {
		v.Outputs[0].Shape = tensor.Shape{-1, width}
	}
	v.Typed, v.Batch = spec.NewTyped(v.Inputs, v.Outputs), &spec.Batch{MaxRows: k.maxRows}
	v.Typed.ListsAreRows, v.Typed.Inputs.AdditionalProperties = true, &spec.Schema{False: true}
	for _, property := range v.Typed.Inputs.Properties {
		property.Schema.Examples = []json.RawMessage{json.RawMessage(examples[property.Name])}
	}
	for i, property := range v.Typed.Outputs.Properties {
		if item := itemSchema(property.Name); item != nil {
			v.Typed.Outputs.Properties[i].Schema = &spec.Schema{Type: "array", Items: item}
		}
	}
	if k.media == audioType {
		v.Queue.Timeout = speechTimeout
	}
}

// itemSchema describes the items of an output that is a list, and is nil for the others.
func itemSchema(name string) *spec.Schema {
	object := func(fields ...string) *spec.Schema {
		schema := &spec.Schema{Type: "object"}
		for _, field := range fields {
			key, kind, _ := strings.Cut(field, " ")
			schema.Properties = append(schema.Properties, spec.Property{Name: key, Schema: &spec.Schema{Type: kind}})
		}
		schema.Required = schema.Properties.Names()
		return schema
	}
	switch name {
	case "entities":
		return object("entity_group string", "word string", "score number", "start integer", "end integer")
	case "segments":
		return object("start number", "end number", "text string")
	case "objects":
		found := object("label string", "score number", "box object")
		*found.Properties.Find("box") = *object("xmin integer", "ymin integer", "xmax integer", "ymax integer")
		return found
	}
	return nil
}

func (f *folder) chooseKind() (err error) {
	if err := f.b.Decode(kindKey, &f.Kind); err != nil {
		return err
	}
	if f.Kind == "" {
		f.Kind, err = f.detectKind()
		if err != nil {
			return err
		}
	}
	f.kind = f.class()
	switch {
	case f.kind.class == "":
		return unknownChoice(kindKey, f.Kind, sortedKeys(kinds))
	case f.Kind == crossEncoder && f.config.labelCount() != 1:
		return fmt.Errorf("the cross-encoder has %d labels, and a reranker needs one score; %s", f.config.labelCount(), writeAClass)
	case f.Kind != embeddings && f.b.Declares(poolingKey):
		return mistake(poolingKey, "does not apply to a model of kind %s; add `kind: %s` to serve it as that", f.Kind, embeddings)
	}
	return nil
}

func (f *folder) detectKind() (string, error) {
	var architecture string
	if len(f.config.Architectures) > 0 {
		architecture = f.config.Architectures[0]
	}
	is := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(architecture, suffix) })
	}
	switch own := f.library.ModelType; {
	case own == "CrossEncoder" && is("ForSequenceClassification"):
		return crossEncoder, nil
	case own != "" && own != "SentenceTransformer":
		return "", unserved(fmt.Sprintf("sentence-transformers' %s on %s", own, architecture))
	case len(f.modules) > 0 || f.b.Declares(poolingKey):
		return embeddings, nil
	case is("ForTokenClassification"):
		return tokenClassification, nil
	case is("ForImageClassification", "ForImageClassificationWithTeacher") || f.config.Timm != nil && f.config.Classes != 0:
		return imageClassification, nil
	case is("ForObjectDetection") && !is("OwlViTForObjectDetection", "Owlv2ForObjectDetection", "GroundingDinoForObjectDetection", "OmDetTurboForObjectDetection"):
		return objectDetection, nil
	case is("ForCTC", "WhisperForConditionalGeneration"):
		return speechToText, nil
	}
	// The Hub takes a model's task from the head of its card.
	card, err := readFile(f.b.Dir, "README.md")
	if err != nil {
		return "", err
	}
	var task string
	if match := pipelineTagPattern.FindSubmatch(card); match != nil {
		task = string(match[1])
	}
	switch {
	case is("ForSequenceClassification"):
		return f.classifierKind(task)
	case is("ForCausalLM", "LMHeadModel", "ForConditionalGeneration"):
		task = cmp.Or(task, "text-generation")
	case is("ForObjectDetection"):
		task = "zero-shot-object-detection"
	case is("Model", "ForMaskedLM") && f.b.Dir.Has(tokenizerFile) && !f.b.Dir.Has(preprocessorFile):
		return "", fmt.Errorf("the model is a %s that does not say how its tokens' vectors become one, as a wrong guess would still give plausible embeddings; "+
			"say so in model.yaml, as in `%s: mean` with `parameters: {normalize: true}`; or, for another use, %s", architecture, poolingKey, writeAClass)
	}
	if task == "" {
		return "", unserved(cmp.Or(architecture, "a network without a head"))
	}
	return "", unserved(fmt.Sprintf("%s (%s)", task, architecture))
}

// classifierKind tells apart the three kinds that share one architecture.
func (f *folder) classifierKind(task string) (string, error) {
	c := f.config
	entails := slices.ContainsFunc(sortedKeys(c.Labels), func(id string) bool { return strings.HasPrefix(strings.ToLower(c.Labels[id]), "entail") })
	switch {
	case entails || task == "zero-shot-classification":
		return "", unserved(fmt.Sprintf("zero-shot-classification (%s), which judges pairs of texts", c.Architectures[0]))
	case task == "text-ranking" || c.CrossEncoder != nil || c.OldActivation != "":
		return crossEncoder, nil
	case c.labelCount() == 1 && c.Labels["0"] == "LABEL_0" && c.ProblemType == "":
		// Most rerankers say no more than this. A model that scores one text would then refuse `text`, which is plain to see.
		return crossEncoder, nil
	}
	return textClassification, nil
}

func unserved(what string) error {
	return fmt.Errorf("the model is %s, and only these kinds are served without code: %s. To serve it, %s",
		what, strings.Join(sortedKeys(kinds), ", "), writeAClass)
}
