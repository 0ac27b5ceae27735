package codec

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxEmptyArrays bounds the brackets written for a tensor with no elements, whose shape may be vast.
const maxEmptyArrays = 1 << 20

// Answer is a body for a caller.
type Answer struct {
	Body []byte
	// JSONSize is the length of the JSON if binary tensors follow it, and 0 if all of Body is JSON.
	JSONSize int
	// Rest continues Body with the memory of the outputs themselves. Only EncodeAnswerApart sets it.
	Rest [][]byte
}

// Size is the length of the whole body.
func (a Answer) Size() int {
	size := len(a.Body)
	for _, piece := range a.Rest {
		size += len(piece)
	}
	return size
}

// Joined returns the answer with all of it in Body.
func (a Answer) Joined() Answer {
	a.Body = slices.Grow(a.Body, a.Size()-len(a.Body))
	for _, piece := range a.Rest {
		a.Body = append(a.Body, piece...)
	}
	a.Rest = nil
	return a
}

// ContentType is the media type of the body.
func (a Answer) ContentType() string {
	if a.JSONSize > 0 {
		return octetStream
	}
	return "application/json"
}

// EncodeAnswer writes an answer in the call's form: one line of JSON, and then any binary tensors that a V2 call asked for.
// If the call names outputs, only those are written, in its order. It overwrites spare.
func EncodeAnswer(spare []byte, call Call, model string, version int, outputs []tensor.Tensor) (Answer, error) {
	answer, err := EncodeAnswerApart(spare, call, model, version, outputs)
	return answer.Joined(), err
}

// EncodeAnswerApart is EncodeAnswer without a copy of large binary tensors, for an API that can write a body in pieces.
func EncodeAnswerApart(spare []byte, call Call, model string, version int, outputs []tensor.Tensor) (Answer, error) {
	outputs = Requested(outputs, call.Outputs)
	body, err := appendJSON(spare[:0], &call, model, version, outputs)
	if err != nil {
		return Answer{}, err
	}
	if err := call.WritePlaced(outputs); err != nil {
		return Answer{}, err
	}
	answer := Answer{Body: body}
	for _, t := range outputs {
		switch {
		case !call.wantsBinary(t.Name):
		case len(t.Data) > MaxCopied || answer.Rest != nil:
			answer.Rest, answer.JSONSize = append(answer.Rest, t.Data), len(body)
		default:
			answer.Body, answer.JSONSize = append(answer.Body, t.Data...), len(body)
		}
	}
	return answer, nil
}

func (c *Call) wantsBinary(output string) bool {
	chosen, ok := c.Binary[output]
	return c.Form == V2 && (chosen || !ok && c.BinaryOutputs) && !c.IsPlaced(output)
}

func (c *Call) packs(output tensor.Tensor) bool {
	return c.Exact && c.Form == Predict && output.Datatype != tensor.Bytes
}

// appendJSON leaves room in buf for the small binary tensors.
func appendJSON(buf []byte, call *Call, model string, version int, outputs []tensor.Tensor) ([]byte, error) {
	size := 128 + len(model) + len(call.ID)
	for _, t := range outputs {
		if err := t.Validate(); err != nil {
			return buf, infer.Errorf(infer.ModelFailed, "model %q: %v", model, err)
		}
		if call.Form == Predict && !call.packs(t) && len(t.Data) == 0 && emptyArrays(t.Shape) > maxEmptyArrays {
			return buf, infer.Errorf(infer.TooLarge, "output %q has shape %v, which is more than %d empty arrays; call the model through /v2",
				t.Name, t.Shape, maxEmptyArrays)
		}
		size += 64 + len(t.Name)
		switch {
		case call.IsPlaced(t.Name):
		case call.wantsBinary(t.Name):
			size += 64 + min(len(t.Data), MaxCopied)
		case call.packs(t):
			size += 256 + base64.StdEncoding.EncodedLen(len(t.Data))
		default:
			size += guessTextSize(t)
		}
	}
	buf = slices.Grow(buf, size)
	switch call.Form {
	case Generate:
		buf = appendGenerateAnswer(buf, call, model, version, outputs)
	case V2:
		buf = appendV2Report(appendV2Answer(buf, call, model, version, outputs), call.Report)
	default:
		buf = appendPredictReport(appendPredictAnswer(buf, call, model, version, outputs), call.Report)
	}
	return append(buf, '}'), nil
}

// Requested puts outputs in the order of names, or returns all if there are none. An ensemble may have left some out.
func Requested(outputs []tensor.Tensor, names []string) []tensor.Tensor {
	if len(names) == 0 || slices.EqualFunc(outputs, names, func(t tensor.Tensor, name string) bool { return t.Name == name }) {
		return outputs
	}
	chosen := make([]tensor.Tensor, 0, len(names))
	for _, name := range names {
		if t, ok := tensor.Find(outputs, name); ok {
			chosen = append(chosen, t)
		}
	}
	return chosen
}

// emptyArrays counts the innermost arrays of a shape that has a dimension of 0.
func emptyArrays(shape tensor.Shape) int { return shape[:slices.Index(shape, 0)].Elements() }

func guessTextSize(t tensor.Tensor) int {
	if t.Datatype == tensor.Bytes {
		return base64.StdEncoding.EncodedLen(len(t.Data))
	}
	return 3 * len(t.Data)
}

// appendPredictAnswer leaves the object open, as the other forms' functions do.
func appendPredictAnswer(buf []byte, call *Call, model string, version int, outputs []tensor.Tensor) []byte {
	buf = appendString(append(buf, `{"model":`...), model)
	buf = strconv.AppendInt(append(buf, `,"version":`...), int64(version), 10)
	buf = append(buf, `,"outputs":{`...)
	if call.Typed != nil {
		return append(appendTypedOutputs(buf, call, outputs), '}')
	}
	for i, t := range outputs {
		if i > 0 {
			buf = append(buf, ',')
		}
		if call.packs(t) {
			buf = appendPacked(append(appendString(buf, t.Name), ':'), t)
			continue
		}
		info, _ := tensor.FindInfo(call.OutputInfos, t.Name)
		w := elementWriter{datatype: t.Datatype, rest: t.Data, binary: isBinary(&info)}
		buf = w.appendNested(append(appendString(buf, t.Name), ':'), t.Shape)
	}
	return append(buf, '}')
}

func appendV2Answer(buf []byte, call *Call, model string, version int, outputs []tensor.Tensor) []byte {
	buf = appendString(append(buf, `{"model_name":`...), model)
	buf = append(strconv.AppendInt(append(buf, `,"model_version":"`...), int64(version), 10), '"')
	if call.ID != "" {
		buf = appendString(append(buf, `,"id":`...), call.ID)
	}
	buf = append(buf, `,"outputs":[`...)
	for i, t := range outputs {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = appendString(append(buf, `{"name":`...), t.Name)
		buf = appendString(append(buf, `,"datatype":`...), t.Datatype.String())
		buf = append(buf, `,"shape":[`...)
		for j, dim := range t.Shape {
			if j > 0 {
				buf = append(buf, ',')
			}
			buf = strconv.AppendInt(buf, int64(dim), 10)
		}
		if call.IsPlaced(t.Name) {
			buf = append(buf, "]}"...)
			continue
		}
		// Triton's C++ client takes any output that has "parameters" to be binary.
		if call.wantsBinary(t.Name) {
			buf = append(strconv.AppendInt(append(buf, `],"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10), "}}"...)
			continue
		}
		w := elementWriter{datatype: t.Datatype, rest: t.Data}
		buf = append(w.appendNested(append(buf, `],"data":`...), tensor.Shape{t.Shape.Elements()}), '}')
	}
	return append(buf, ']')
}

// isBinary reports whether the signature says that a tensor's elements are not text.
func isBinary(info *tensor.Info) bool { return info.ContentType != "" && !isTextType(info.ContentType) }

func isTextType(contentType string) bool {
	media := mediaType(contentType)
	return strings.HasPrefix(media, "text/") || isJSONType(media) || media == "application/xml" || strings.HasSuffix(media, "+xml")
}

func appendString[T string | []byte](buf []byte, text T) []byte {
	// The only error is invalid UTF-8, which is replaced. Elements are checked beforehand.
	buf, _ = jsontext.AppendQuote(buf, text)
	return buf
}

// elementWriter writes the elements of a valid tensor as JSON, one after another.
type elementWriter struct {
	datatype tensor.Datatype
	rest     []byte
	// binary makes every BYTES element base64, and not only those that are not UTF-8.
	binary bool
}

func (w *elementWriter) appendNested(buf []byte, shape tensor.Shape) []byte {
	if len(shape) == 0 {
		return w.appendNext(buf)
	}
	buf = append(buf, '[')
	for i := range shape[0] {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = w.appendNested(buf, shape[1:])
	}
	return append(buf, ']')
}

func (w *elementWriter) take(size int) []byte {
	taken := w.rest[:size]
	w.rest = w.rest[size:]
	return taken
}

func (w *elementWriter) appendNext(buf []byte) []byte {
	order := binary.LittleEndian
	switch w.datatype {
	case tensor.FP32:
		return appendFloat(buf, float64(math.Float32frombits(order.Uint32(w.take(4)))), 32)
	case tensor.FP64:
		return appendFloat(buf, math.Float64frombits(order.Uint64(w.take(8))), 64)
	case tensor.FP16, tensor.BF16:
		return appendFloat(buf, float64(w.datatype.ShortestHalf(order.Uint16(w.take(2)))), 32)
	case tensor.Bool:
		return strconv.AppendBool(buf, w.take(1)[0] != 0)
	case tensor.Bytes:
		element := w.take(int(order.Uint32(w.take(4))))
		if !w.binary && utf8.Valid(element) {
			return appendString(buf, element)
		}
		return append(base64.StdEncoding.AppendEncode(append(buf, `{"b64":"`...), element), `"}`...)
	default:
		var wide [8]byte
		spare := 64 - 8*copy(wide[:], w.take(w.datatype.Size()))
		value := order.Uint64(wide[:])
		if isSigned(w.datatype) {
			return strconv.AppendInt(buf, int64(value<<spare)>>spare, 10)
		}
		return strconv.AppendUint(buf, value, 10)
	}
}
