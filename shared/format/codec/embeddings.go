package codec

import (
	"encoding/base64"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	embeddingsExample = `{"model": "embeddings", "input": ["A cat sleeps."]}`
	teiEmbedExample   = `{"inputs": ["A cat sleeps."]}`
)

// embeddings is a request of OpenAI's embeddings API, or of /embed in Hugging Face's Text Embeddings Inference.
type embeddings struct {
	tei     bool
	model   string
	texts   textList
	options []option
	// dimensions is 0 unless the caller states the length of a vector.
	dimensions        int
	base64, normalize bool
	// shortens means that the vectors are cut to dimensions here.
	shortens bool

	embedder embedder
	callee   string
}

// DecodeEmbeddings reads a body of /v1/embeddings. Keys that the API does not define are ignored, and null stands for an absent key.
func DecodeEmbeddings(body []byte) (Foreign, error) {
	e := &embeddings{}
	return e, e.read(body, "input", embeddingsExample)
}

// DecodeTEIEmbed is DecodeEmbeddings for /embed.
func DecodeTEIEmbed(body []byte) (Foreign, error) {
	e := &embeddings{tei: true, normalize: true}
	return e, e.read(body, "inputs", teiEmbedExample)
}

func (e *embeddings) Model() string { return e.model }

func (e *embeddings) read(body []byte, inputKey, example string) error {
	keys := []string{"model", inputKey, "dimensions", "truncate", "truncation_direction", "prompt_name", "encoding_format"}
	if e.tei {
		keys[len(keys)-1] = "normalize"
	}
	var seen keySet
	s := openBody(body, example)
	for i := 0; s.more('}', i); i++ {
		switch key := seen.next(s, keys...); key {
		case "model":
			e.model = string(s.stringField(`"model"`))
		case inputKey:
			e.readInput(s, key)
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
		case "truncate", "truncation_direction":
			e.options = readTruncation(s, key, e.options)
		case "prompt_name":
			e.options = append(e.options, option{name: key, value: string(s.stringField(`"prompt_name"`))})
		case "normalize":
			e.normalize = s.switchField(key)
			if !e.normalize {
				e.options = append(e.options, option{key, false, true})
			}
		}
	}
	switch err := closeBody(s); {
	case err != nil:
		e.model = namedModel(s.text)
		return err
	case e.model == "" && !e.tei:
		return errNoModel
	case e.texts.count == 0:
		return noText(inputKey, example)
	default:
		return nil
	}
}

var errNoModel = invalid(`the body has no "model"; GET /v1/models lists them`)

func (e *embeddings) readInput(s *scanner, key string) {
	field := "each text of " + strconv.Quote(key)
	if s.peek() != '[' {
		e.texts.add(s.stringField(field))
		return
	}
	for i := 0; s.more(']', i); i++ {
		if c := s.peek(); c == '[' || '0' <= c && c <= '9' {
			s.fail(invalid(`%q holds token ids or pairs, but the model has a tokenizer of its own; send text `+
				`(in LangChain, set check_embedding_ctx_length=False)`, key))
		}
		e.texts.add(s.stringField(field))
	}
}

func (e *embeddings) Call(callee Callee) (call Call, err error) {
	e.callee = callee.Model
	e.embedder, err = newEmbedder(callee.Version)
	if err != nil {
		return Call{}, err
	}
	vector := e.embedder.vector
	width, options := vector.Shape[len(vector.Shape)-1], e.options
	// A model whose signature fixes the width cannot shorten its vectors itself, but can allow it.
	e.shortens = e.dimensions > 0 && e.dimensions < width && callee.takes("dimensions")
	if width >= 0 && !e.shortens {
		if err := e.checkDimensions(width); err != nil {
			return Call{}, err
		}
	}
	if e.dimensions > 0 && !e.shortens {
		options = append(slices.Clip(options), option{"dimensions", e.dimensions, true}) // Answer checks the width.
	}
	return callee.call([]tensor.Tensor{e.embedder.texts.tensor(e.texts)}, options, vector.Name)
}

// checkDimensions is for a model that has not allowed its vectors to be cut, which keeps their meaning only if it was trained for that.
func (e *embeddings) checkDimensions(width int) error {
	if e.dimensions != 0 && e.dimensions != width {
		return invalid(`"dimensions" is %d, but the vectors of model %q have %d, and are not shortened`, e.dimensions, e.callee, width)
	}
	return nil
}

func (e *embeddings) Answer(buf []byte, reply infer.Reply) ([]byte, string, error) {
	name := e.embedder.vector.Name
	vectors := e.embedder.texts.result(reply, name)
	if len(vectors.Shape) != 2 || vectors.Rows() != e.texts.count {
		return buf, "", infer.Errorf(infer.ModelFailed, "model %q gave output %q the shape %v, which is not one vector for each of %d texts",
			e.callee, name, vectors.Shape, e.texts.count)
	}
	if e.shortens {
		vectors = shortened(vectors, e.dimensions)
	}
	if e.normalize || e.shortens && !e.tei { // OpenAI's shortened vectors have length 1.
		vectors = normalized(vectors)
	}
	if err := e.checkDimensions(vectors.Shape[1]); err != nil {
		return buf, "", err
	}
	buf = slices.Grow(buf, 256+64*e.texts.count+guessTextSize(vectors))
	if !e.tei {
		return e.appendOpenAI(buf, vectors, reply.Usage()), JSONType, nil
	}
	w := elementWriter{datatype: vectors.Datatype, rest: vectors.Data}
	return w.appendNested(buf, vectors.Shape), JSONType, nil
}

// shortened keeps the start of each row.
func shortened(vectors tensor.Tensor, width int) tensor.Tensor {
	var data []byte
	for _, row := range vectors.RowData() {
		data = append(data, row[:len(row)/vectors.Shape[1]*width]...)
	}
	vectors.Shape, vectors.Data = tensor.Shape{vectors.Rows(), width}, data
	return vectors
}

// normalized scales each row to length 1. A row of zeros stays as it is.
func normalized(vectors tensor.Tensor) tensor.Tensor {
	values := slices.Clone(vectors.Float64s())
	for row := range slices.Chunk(values, max(vectors.Shape[1], 1)) {
		var squares float64
		for _, value := range row {
			squares += value * value
		}
		for i := 0; i < len(row) && squares > 0; i++ {
			row[i] /= math.Sqrt(squares)
		}
	}
	return tensor.FromFloat64s(vectors.Name, tensor.FP32, vectors.Shape, values)
}

func (e *embeddings) appendOpenAI(buf []byte, vectors tensor.Tensor, usage infer.Usage) []byte {
	if e.base64 && vectors.Datatype != tensor.FP32 {
		vectors = tensor.FromFloat64s(vectors.Name, tensor.FP32, vectors.Shape, vectors.Float64s())
	}
	buf = append(buf, `{"object":"list","data":[`...)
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
	return append(appendModelAndUsage(append(buf, ']'), e.model, usage), '}')
}

// appendModelAndUsage adds members to an open object. Clients require "usage", so it is 0 for a model that does not count.
func appendModelAndUsage(buf []byte, model string, usage infer.Usage) []byte {
	buf = appendString(append(buf, `,"model":`...), model)
	buf = strconv.AppendInt(append(buf, `,"usage":{"prompt_tokens":`...), usage.InputTokens, 10)
	return append(strconv.AppendInt(append(buf, `,"total_tokens":`...), usage.InputTokens+usage.OutputTokens, 10), '}')
}
