package codec

import (
	"encoding/base64"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const embeddingsExample = `{"model": "embeddings", "input": ["A cat sleeps."]}`

// Embeddings is a request of OpenAI's embeddings API.
type Embeddings struct {
	Model string
	// texts is the data of a BYTES tensor of count elements.
	texts []byte
	count int
	// dimensions is 0 unless the caller states the length of a vector.
	dimensions int
	base64     bool
}

// DecodeEmbeddings reads the body. Keys that the API does not define are ignored, and null stands for an absent key.
// After an error, only Model is set, if the body names one.
func DecodeEmbeddings(body []byte) (Embeddings, error) {
	var (
		e    Embeddings
		seen keySet
	)
	s := scanner{text: charset.Convert(body)}
	if s.peek() == 0 && s.pos == len(s.text) {
		return e, invalid("the body is empty; send one such as %s", embeddingsExample)
	}
	s.opens('{', "the body", "an object such as "+embeddingsExample)
	for i := 0; s.more('}', i); i++ {
		switch seen.next(&s, "model", "input", "encoding_format", "dimensions") {
		case "model":
			e.Model = string(s.stringField(`"model"`))
		case "input":
			e.readInput(&s)
		case "encoding_format":
			format := s.stringField(`"encoding_format"`)
			e.base64 = string(format) == "base64"
			if !e.base64 && string(format) != "float" {
				s.fail(invalid(`"encoding_format" is %q; use "float" or "base64"`, clip(format)))
			}
		case "dimensions":
			e.dimensions = s.count(`"dimensions"`)
			if e.dimensions == 0 {
				s.fail(invalid(`"dimensions" is 0; leave it out to get the model's own`))
			}
		}
	}
	switch err := s.finish(); {
	case err != nil:
		return Embeddings{Model: namedModel(s.text)}, err
	case e.Model == "":
		return Embeddings{}, invalid(`the body has no "model"; GET /v1/models lists them`)
	case e.count == 0:
		return Embeddings{Model: e.Model}, invalid(`the body has no text in "input"; send one such as %s`, embeddingsExample)
	default:
		return e, nil
	}
}

// namedModel finds "model" even behind a value that was refused, since OpenAI's clients send "input" first.
func namedModel(text []byte) string {
	s := scanner{text: text}
	s.opens('{', "the body", "an object")
	for i := 0; s.more('}', i); i++ {
		if string(s.key()) == "model" {
			return string(s.stringField(`"model"`))
		}
		s.skip()
	}
	return ""
}

func (e *Embeddings) readInput(s *scanner) {
	if s.peek() != '[' {
		e.readText(s)
		return
	}
	for i := 0; s.more(']', i); i++ {
		if c := s.peek(); c == '[' || '0' <= c && c <= '9' {
			s.fail(invalid(`"input" holds token ids, but the model has a tokenizer of its own; send text ` +
				`(in LangChain, set check_embedding_ctx_length=False)`))
		}
		e.readText(s)
	}
}

func (e *Embeddings) readText(s *scanner) {
	e.texts = tensor.AppendElement(e.texts, s.stringField(`each text of "input"`))
	e.count++
}

// Embedder is a version that turns texts into one vector each.
type Embedder struct{ text, vector tensor.Info }

// NewEmbedder says why v is none, if so.
func NewEmbedder(v *spec.Version) (Embedder, error) {
	const not = "model %q gives no embeddings: "
	if v.Streaming || v.Sequence != nil {
		return Embedder{}, invalid(not+"it streams or has sequences", v.Model)
	}
	text, ok := fileInput(v)
	if !ok || isBinary(text) || v.Typed != nil && text.ContentType == spec.ContentJSON || !text.Shape.Fits(tensor.Shape{-1}) && !text.Shape.Fits(tensor.Shape{-1, 1}) {
		return Embedder{}, invalid(not+"it must need just one input, of text: BYTES in shape [-1] or [-1, 1]", v.Model)
	}
	vectors := slices.DeleteFunc(slices.Clone(v.Outputs), func(info tensor.Info) bool {
		return !info.Datatype.IsFloat() || len(info.Shape) != 2 && !info.AnyRank
	})
	for _, name := range []string{"embedding", "embeddings", "sentence_embedding"} {
		if vector, ok := tensor.FindInfo(vectors, name); ok {
			return Embedder{*text, vector}, nil
		}
	}
	if len(vectors) != 1 {
		return Embedder{}, invalid(not+`it has %d outputs of floats in shape [-1, N], and needs exactly one, or one named "embedding"`, v.Model, len(vectors))
	}
	return Embedder{*text, vectors[0]}, nil
}

// Call asks the model for the request's vectors.
func (m Embedder) Call(e Embeddings) (Call, error) {
	if shape := m.vector.Shape; len(shape) == 2 && shape[1] >= 0 {
		if err := e.checkDimensions(shape[1]); err != nil {
			return Call{}, err
		}
	}
	text := tensor.Tensor{Name: m.text.Name, Datatype: tensor.Bytes, Shape: fitRows(&m.text, tensor.Shape{e.count}), Data: e.texts}
	return Call{Inputs: []tensor.Tensor{text}, Outputs: []string{m.vector.Name}}, nil
}

// checkDimensions does not cut vectors short, since that keeps their meaning only in models that were trained for it.
func (e *Embeddings) checkDimensions(width int) error {
	if e.dimensions != 0 && e.dimensions != width {
		return invalid(`"dimensions" is %d, but the vectors of model %q have %d, and are not shortened`, e.dimensions, e.Model, width)
	}
	return nil
}

// AppendAnswer adds the JSON answer for the model's valid outputs to buf. Clients
// expect "usage", but no tokens are counted, so its numbers are 0.
func (m Embedder) AppendAnswer(buf []byte, e Embeddings, outputs []tensor.Tensor) ([]byte, error) {
	vectors, _ := tensor.Find(tensor.Unbox(outputs), m.vector.Name)
	if len(vectors.Shape) != 2 || vectors.Rows() != e.count {
		return buf, infer.Errorf(infer.ModelFailed, "model %q gave output %q the shape %v, which is not one vector for each of %d texts",
			e.Model, m.vector.Name, vectors.Shape, e.count)
	}
	if err := e.checkDimensions(vectors.Shape[1]); err != nil {
		return buf, err
	}
	if e.base64 && vectors.Datatype != tensor.FP32 {
		vectors = tensor.FromFloat64s(vectors.Name, tensor.FP32, vectors.Shape, vectors.Float64s())
	}
	buf = append(slices.Grow(buf, 256+64*e.count+guessTextSize(vectors)), `{"object":"list","data":[`...)
	for i, row := range vectors.RowData() {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = append(strconv.AppendInt(append(buf, `{"object":"embedding","index":`...), int64(i), 10), `,"embedding":`...)
		if e.base64 {
			buf = append(base64.StdEncoding.AppendEncode(append(buf, '"'), row), '"')
		} else {
			w := elementWriter{datatype: vectors.Datatype, rest: row}
			buf = w.appendNested(buf, vectors.Shape[1:])
		}
		buf = append(buf, '}')
	}
	buf = appendString(append(buf, `],"model":`...), e.Model)
	return append(buf, `,"usage":{"prompt_tokens":0,"total_tokens":0}}`...), nil
}
