package codec

import (
	"cmp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// This file says which signatures fit the foreign APIs.

// loneOutput is the name that a typed model's return value has, unless it has fields.
const loneOutput = "output"

// textsInput takes a request's texts: one in each row, or all in one row as a typed model's list[str].
type textsInput struct {
	tensor.Info
	listed bool
}

func isColumn(info tensor.Info) bool {
	return info.Shape.Fits(tensor.Shape{-1}) || info.Shape.Fits(tensor.Shape{-1, 1})
}

func isPlainText(info tensor.Info) bool {
	return info.Datatype == tensor.Bytes && isColumn(info) && !isBinary(&info) && !isJSONType(mediaType(info.ContentType))
}

func asTexts(v *spec.Version, info tensor.Info) (input textsInput, ok bool) {
	if isPlainText(info) {
		return textsInput{Info: info}, true
	}
	if v.Typed == nil || info.ContentType != spec.ContentJSON {
		return textsInput{}, false
	}
	list := v.Typed.Inputs.Properties.Find(info.Name)
	return textsInput{info, true}, list != nil && list.Type == "array" && list.Items != nil && list.Items.Type == "string" && list.Items.Format == ""
}

// textList is texts in the form of a BYTES tensor's data.
type textList struct {
	data  []byte
	count int
}

func (l *textList) add(text []byte) { l.data, l.count = tensor.AppendElement(l.data, text), l.count+1 }

func (l *textList) elements() [][]byte {
	return tensor.Tensor{Datatype: tensor.Bytes, Shape: tensor.Shape{l.count}, Data: l.data}.Elements()
}

func (in textsInput) tensor(texts textList) tensor.Tensor {
	if !in.listed {
		return tensor.Tensor{Name: in.Name, Datatype: tensor.Bytes, Shape: fitRows(&in.Info, tensor.Shape{texts.count}), Data: texts.data}
	}
	list := append(make([]byte, 0, len(texts.data)+2), '[')
	for i, text := range texts.elements() {
		if i > 0 {
			list = append(list, ',')
		}
		list = appendString(list, text)
	}
	return tensor.NewBytes(in.Name, tensor.Shape{1}, [][]byte{append(list, ']')})
}

// gives reports whether an output may have floats of that rank, of which dimension 0 is the texts.
func (in textsInput) gives(output tensor.Info, rank int) bool {
	if in.listed {
		rank++
	}
	return output.Datatype.IsFloat() && (output.AnyRank || len(output.Shape) == rank)
}

// result finds an output, with a row for each text if the model has kept to its part.
func (in textsInput) result(reply infer.Reply, name string) tensor.Tensor {
	t, _ := tensor.Find(tensor.Unbox(reply.Outputs), name)
	if in.listed && len(t.Shape) > 0 && t.Shape[0] == 1 {
		t.Shape = t.Shape[1:]
	}
	return t
}

// results are the outputs that do not merely count tokens.
func results(v *spec.Version) []tensor.Info {
	return slices.DeleteFunc(slices.Clone(v.Outputs), func(info tensor.Info) bool {
		return info.Name == spec.InputTokenCount || info.Name == spec.OutputTokenCount
	})
}

func findFirst(infos []tensor.Info, names ...string) (tensor.Info, bool) {
	for _, name := range names {
		if info, ok := tensor.FindInfo(infos, name); ok {
			return info, true
		}
	}
	return tensor.Info{}, false
}

// needsOnly reports whether all inputs but the named ones are optional.
func needsOnly(v *spec.Version, names ...string) bool {
	return !slices.ContainsFunc(v.Inputs, func(info tensor.Info) bool { return !info.Optional && !slices.Contains(names, info.Name) })
}

func checkOneAnswer(v *spec.Version, not string) error {
	if v.RunsOnce() {
		return invalid(not+"it streams or has sequences", v.Model)
	}
	return nil
}

// embedder is a version that turns texts into one vector each.
type embedder struct {
	texts  textsInput
	vector tensor.Info
}

// CheckEmbeds says why a version gives no embeddings, if so.
func CheckEmbeds(v *spec.Version) error {
	_, err := newEmbedder(v)
	return err
}

func newEmbedder(v *spec.Version) (embedder, error) {
	const not = "model %q gives no embeddings: "
	if err := checkOneAnswer(v, not); err != nil {
		return embedder{}, err
	}
	texts, ok := asTexts(v, *cmp.Or(soleInput(v), &tensor.Info{}))
	if !ok {
		return embedder{}, invalid(not+"it must need just one input, of text: a str, a list[str], or BYTES in shape [-1] or [-1, 1]", v.Model)
	}
	outputs := results(v)
	vectors := slices.DeleteFunc(slices.Clone(outputs), func(info tensor.Info) bool { return !texts.gives(info, 2) })
	if vector, ok := findFirst(vectors, "embedding", "embeddings", "sentence_embedding"); ok {
		return embedder{texts, vector}, nil
	}
	switch {
	case len(vectors) != 1:
		return embedder{}, invalid(not+`it has %d outputs of floats in shape [-1, N], and needs exactly one, or one named "embedding"`, v.Model, len(vectors))
	case v.Typed != nil && len(outputs) > 1: // A classifier's probabilities have the same shape.
		return embedder{}, invalid(not+`it has several outputs, and none is named "embedding"`, v.Model)
	}
	return embedder{texts, vectors[0]}, nil
}

// reranker is a version that scores documents for a query.
type reranker struct {
	query     tensor.Info
	documents textsInput
	score     string
}

// CheckReranks says why a version is no reranker, if so.
func CheckReranks(v *spec.Version) error {
	_, err := newReranker(v)
	return err
}

func newReranker(v *spec.Version) (reranker, error) {
	const not = "model %q is no reranker: "
	if err := checkOneAnswer(v, not); err != nil {
		return reranker{}, err
	}
	query, _ := tensor.FindInfo(v.Inputs, "query")
	document, _ := findFirst(v.Inputs, "document", "documents")
	documents, ok := asTexts(v, document)
	if !ok || !isPlainText(query) || !needsOnly(v, query.Name, document.Name) {
		return reranker{}, invalid(not+`it must need just the texts "query" and "document", or "query" and a list of "documents"; its inputs are %s`,
			v.Model, tensor.Names(v.Inputs))
	}
	// Any other name may be that of a distance, by which the order would be the wrong way round.
	names := []string{"score", "scores", "relevance_score"}
	if len(results(v)) == 1 {
		names = append(names, loneOutput, "logits")
	}
	score, _ := findFirst(v.Outputs, names...)
	isOneColumn := documents.gives(score, 2) && score.Shape[len(score.Shape)-1] <= 1
	if !documents.gives(score, 1) && !isOneColumn {
		return reranker{}, invalid(not+`it must have an output "score", with one float for each document; its outputs are %s`, v.Model, tensor.Names(v.Outputs))
	}
	return reranker{query, documents, score.Name}, nil
}

// transcriber is a version that turns a recording into text.
type transcriber struct {
	audio tensor.Info
	text  string
}

// CheckTranscribes says why a version does not turn speech into text, if so.
func CheckTranscribes(v *spec.Version) error {
	_, err := newTranscriber(v)
	return err
}

func newTranscriber(v *spec.Version) (transcriber, error) {
	const not = "model %q does not transcribe: "
	if err := checkOneAnswer(v, not); err != nil {
		return transcriber{}, err
	}
	audio, _ := tensor.FindInfo(v.Inputs, "audio")
	if audio.Datatype != tensor.Bytes || !isColumn(audio) || isTextType(audio.ContentType) || !needsOnly(v, audio.Name) {
		return transcriber{}, invalid(not+`it must need just the input "audio", which is a file: bytes, a Path, or BYTES in shape [-1]`, v.Model)
	}
	text, ok := tensor.FindInfo(v.Outputs, "text")
	if !ok && len(results(v)) == 1 {
		text, _ = tensor.FindInfo(v.Outputs, loneOutput)
	}
	if !isPlainText(text) {
		return transcriber{}, invalid(not+`it must have an output "text", of text; its outputs are %s`, v.Model, tensor.Names(v.Outputs))
	}
	return transcriber{audio, text.Name}, nil
}
