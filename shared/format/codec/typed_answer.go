package codec

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// appendTypedOutputs writes the members of "outputs" for a typed model: a value each for a single call, and otherwise a list.
func appendTypedOutputs(buf []byte, call *Call, outputs []tensor.Tensor) []byte {
	start := len(buf)
	for _, t := range outputs {
		info, _ := tensor.FindInfo(call.OutputInfos, t.Name)
		w := valueWriter{info: &info, exact: call.Exact, array: call.Exact && call.Typed.GivesArray(t.Name)}
		var cells []tensor.Cell
		if len(t.Shape) == 1 || len(t.Shape) > 1 && t.Datatype != tensor.Bytes {
			cells = t.Cells()
		}
		single := call.Single && len(cells) == 1
		if single && cells[0].Kind == tensor.CellAbsent {
			continue
		}
		if len(buf) > start {
			buf = append(buf, ',')
		}
		buf = append(appendString(buf, t.Name), ':')
		switch {
		case single:
			buf = w.append(buf, cells[0])
		case cells == nil: // An ensemble's step may give anything.
			elements := elementWriter{datatype: t.Datatype, rest: t.Data, binary: isBinary(&info)}
			buf = elements.appendNested(buf, t.Shape)
		default:
			buf = append(buf, '[')
			for i, cell := range cells {
				if i > 0 {
					buf = append(buf, ',')
				}
				buf = w.append(buf, cell)
			}
			buf = append(buf, ']')
		}
	}
	return buf
}

// AppendValue writes one row of a typed model's output as JSON.
func AppendValue(buf []byte, info tensor.Info, cell tensor.Cell) []byte {
	return valueWriter{info: &info}.append(buf, cell)
}

type valueWriter struct {
	info *tensor.Info
	// exact is as in Call. Then an array is packed, and other numbers stay plain.
	exact, array bool
}

func (w valueWriter) append(buf []byte, cell tensor.Cell) []byte {
	switch numbers := (tensor.Tensor{Datatype: cell.Datatype, Shape: cell.Shape, Data: cell.Data}); {
	case cell.Kind == tensor.CellNull || cell.Kind == tensor.CellAbsent:
		return append(buf, "null"...)
	case cell.Kind == tensor.CellNumbers && w.array:
		return appendPacked(buf, numbers)
	case cell.Kind == tensor.CellNumbers && w.exact:
		if cell.Datatype.IsFloat() {
			return appendWithPoints(buf, appendExactly(nil, numbers))
		}
		return appendExactly(buf, numbers)
	case cell.Kind == tensor.CellNumbers:
		elements := elementWriter{datatype: cell.Datatype, rest: cell.Data}
		return elements.appendNested(buf, cell.Shape)
	}
	switch contentType := w.info.ContentType; {
	case !utf8.Valid(cell.Data):
	case contentType == spec.ContentJSON && json.Valid(cell.Data):
		// An answer is one line. In valid JSON, a line break can only be spacing.
		if bytes.ContainsAny(cell.Data, "\r\n") {
			return append(buf, strings.NewReplacer("\r", "", "\n", "").Replace(string(cell.Data))...)
		}
		return append(buf, cell.Data...)
	case contentType == "" || contentType == spec.ContentText || contentType == spec.ContentJSON:
		return appendString(buf, cell.Data)
	}
	return Field{Content: cell.Data, ContentType: fileType(*w.info, cell)}.appendJSON(buf)
}

// appendWithPoints copies the JSON of floats, and writes 1 as 1.0. Otherwise a reader would take it for an integer, and -0 for 0.
func appendWithPoints(buf, floats []byte) []byte {
	whole := true
	for i, c := range floats {
		buf = append(buf, c)
		switch {
		case c == ',':
			whole = true
		case c == '.' || c == 'e':
			whole = false
		case whole && isDigit(c) && (i == len(floats)-1 || floats[i+1] == ',' || floats[i+1] == ']'):
			buf = append(buf, ".0"...)
		}
	}
	return buf
}

// fileType is the media type of an output's content: what the model said of it, or declared, or else a safe guess.
func fileType(info tensor.Info, cell tensor.Cell) string {
	switch {
	case mediaPattern.MatchString(mediaType(cell.Label)) && !strings.ContainsAny(cell.Label, "\r\n"):
		return cell.Label
	// A range such as image/* describes an output, but cannot label a body.
	case info.ContentType != "" && !strings.HasSuffix(mediaType(info.ContentType), "/*"):
		return info.ContentType
	default:
		return sniffPassive(cell.Data)
	}
}

// Unboxed gives a typed model's outputs as its signature has them, for a caller who asked for tensors.
func Unboxed(outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	outputs = tensor.Unbox(outputs)
	for _, t := range outputs {
		if t.Boxed() {
			return nil, invalid("the rows of output %q differ in shape, or only some are null, which no tensor can hold; "+
				"send one row at a time, or an array of objects to the predict route", t.Name)
		}
	}
	return outputs, nil
}
