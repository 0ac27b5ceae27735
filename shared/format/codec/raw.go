package codec

import (
	"math"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const plainText = "text/plain; charset=utf-8"

// RawOutput returns the one element of t as a body of its own, which may share
// t's memory. BYTES have the content type in info, or else one that a browser
// will not run. Other datatypes are plain text.
func RawOutput(info tensor.Info, t tensor.Tensor) (body []byte, contentType string, err error) {
	if err := t.Validate(); err != nil {
		return nil, "", infer.Errorf(infer.ModelFailed, "%v", err)
	}
	var cell tensor.Cell
	if t.Boxed() && t.Rows() == 1 {
		cell = t.Cells()[0]
		if cell.Kind == tensor.CellNull || cell.Kind == tensor.CellAbsent {
			return nil, "", invalid("?output= returns a single element, but output %q is null; leave it out to get JSON", t.Name)
		}
		t = tensor.Unbox([]tensor.Tensor{t})[0]
	}
	if n := t.Shape.Elements(); n != 1 {
		return nil, "", invalid("?output= returns a single element, but output %q has %d (shape %v); leave it out to get JSON", t.Name, n, t.Shape)
	}
	if t.Datatype != tensor.Bytes {
		return numberText(t), plainText, nil
	}
	cell.Data = t.Elements()[0]
	return cell.Data, fileType(info, cell), nil
}

func numberText(t tensor.Tensor) []byte {
	switch value := t.Float64s()[0]; {
	case math.IsNaN(value):
		return []byte("NaN")
	case math.IsInf(value, 1):
		return []byte("Infinity")
	case math.IsInf(value, -1):
		return []byte("-Infinity")
	default:
		w := elementWriter{datatype: t.Datatype, rest: t.Data}
		return w.appendNext(nil)
	}
}

// sniffPassive guesses a content type from among those that cannot carry a
// script, since a model may echo what a stranger sent it.
func sniffPassive(body []byte) string {
	// Text goes first: the label "BMW" starts as a bitmap does.
	isControl := func(c byte) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' }
	if !slices.ContainsFunc(body, isControl) && utf8.Valid(body) {
		return plainText
	}
	switch sniffed := http.DetectContentType(body); sniffed {
	case "image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp",
		"audio/wave", "audio/mpeg", "audio/aiff", "audio/midi", "application/ogg",
		"video/mp4", "video/webm", "video/avi", "application/zip", "application/x-gzip":
		return sniffed
	default:
		return octetStream
	}
}
