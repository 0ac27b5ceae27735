package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// array collects one input's elements from nested JSON arrays, whose nesting gives its shape.
type array struct {
	name     string
	datatype tensor.Datatype
	data     []byte
	// rank is -1 until the first element or empty array shows it.
	rank int
	// dims[sized:rank] are known: the first array to close at each depth sets its size.
	dims  [tensor.MaxRank]int
	sized int
	// index is the position being read.
	index [tensor.MaxRank]int
}

func newArray(name string, datatype tensor.Datatype) array {
	return array{name: name, datatype: datatype, rank: -1, sized: tensor.MaxRank}
}

// shape is that of what has been read. It shares the array's memory.
func (a *array) shape() tensor.Shape { return a.dims[:max(a.rank, 0)] }

func (a *array) tensor(shape tensor.Shape) tensor.Tensor {
	return tensor.Tensor{Name: a.name, Datatype: a.datatype, Shape: shape, Data: a.data}
}

// readAll reads the whole input from one value.
func (a *array) readAll(s *scanner) {
	if s.peek() == '[' && a.datatype != tensor.Bytes {
		a.data = make([]byte, 0, guessElements(s.text[s.pos:])*a.datatype.Size())
	}
	a.read(s, 0)
}

// guessElements counts the commas before the next member's name. As an element
// and its comma take two bytes, the guess is bounded by what was really sent.
func guessElements(text []byte) int {
	if end := bytes.IndexByte(text, '"'); end >= 0 {
		text = text[:end]
	}
	return 1 + min(bytes.Count(text, []byte(",")), len(text)/2)
}

// readRow reads one more row from one value.
func (a *array) readRow(s *scanner) {
	a.index[0] = a.rows()
	a.read(s, 1)
	a.dims[0]++
}

// rows counts the calls of readRow.
func (a *array) rows() int { return a.dims[0] }

func (a *array) read(s *scanner, depth int) {
	opener := s.peek()
	if opener == '{' && a.datatype != tensor.Bytes {
		if packed, ok := readPacked(s, a.name); ok {
			a.addPacked(s, depth, packed)
			return
		}
	}
	if opener != '[' {
		if a.rank < 0 {
			a.rank = depth
		}
		if depth == a.rank {
			a.readElement(s)
		} else {
			a.fail(s, depth, "found %s where earlier rows have an array of %d", clip(s.skip()), a.dims[depth])
		}
		return
	}
	if depth == a.rank {
		a.fail(s, depth, "found an array where earlier rows have a single value")
		return
	}
	if depth == tensor.MaxRank {
		a.fail(s, 0, "arrays are nested more than %d deep", tensor.MaxRank)
		return
	}
	n := 0
	for ; s.more(']', n); n++ {
		a.index[depth] = n
		a.read(s, depth+1)
	}
	if a.rank < 0 {
		a.rank = depth + 1
	}
	if depth < a.sized {
		a.dims[depth], a.sized = n, depth
	} else if n != a.dims[depth] {
		a.fail(s, depth, "this array has length %d, but earlier ones have %d; all must have the same length", n, a.dims[depth])
	}
}

// fail reports a problem with the value being read at the given depth.
func (a *array) fail(s *scanner, depth int, format string, args ...any) {
	if s.err != nil {
		return
	}
	var position strings.Builder
	if depth > 0 {
		position.WriteString(" at ")
	}
	for _, i := range a.index[:depth] {
		fmt.Fprintf(&position, "[%d]", i)
	}
	s.fail(invalid("input %q%s: %s", a.name, position.String(), fmt.Sprintf(format, args...)))
}

func (a *array) failType(s *scanner, want string) {
	a.fail(s, a.rank, "expected %s for %v, found %s", want, a.datatype, clip(s.skip()))
}

func (a *array) readElement(s *scanner) {
	switch {
	case a.datatype.IsFloat():
		a.readFloat(s)
	case a.datatype.IsInteger():
		a.readInteger(s)
	case a.datatype == tensor.Bytes:
		a.readBytes(s)
	case s.word("true"):
		a.data = append(a.data, 1)
	case s.word("false"):
		a.data = append(a.data, 0)
	default:
		a.failType(s, "true or false")
	}
}

func (a *array) readFloat(s *scanner) {
	var n number
	var value float64
	finite := s.number(&n)
	switch {
	case !finite:
		var ok bool
		value, ok = s.nonFinite()
		if !ok {
			a.failType(s, "a number")
			return
		}
	case a.datatype == tensor.FP64:
		value = n.float64()
	default:
		value = float64(n.float32())
	}
	value = a.addFloat(value)
	if finite && math.IsInf(value, 0) {
		a.fail(s, a.rank, "%s is out of range for %v, whose largest value is %.5g", clip(n.text), a.datatype, largestFloat(a.datatype))
	}
}

// addFloat adds an element, and returns it as it was rounded.
func (a *array) addFloat(value float64) float64 {
	switch a.datatype {
	case tensor.FP32:
		a.data = binary.LittleEndian.AppendUint32(a.data, math.Float32bits(float32(value)))
		value = float64(float32(value))
	case tensor.FP64:
		a.data = binary.LittleEndian.AppendUint64(a.data, math.Float64bits(value))
	default:
		bits := a.datatype.ToHalf(float32(value))
		a.data = binary.LittleEndian.AppendUint16(a.data, bits)
		value = float64(a.datatype.FromHalf(bits))
	}
	return value
}

func (a *array) readInteger(s *scanner) {
	var n number
	if !s.number(&n) {
		a.failType(s, "a whole number")
		return
	}
	value, whole, fits := n.magnitude()
	if !whole {
		a.fail(s, a.rank, "expected a whole number for %v, found %s", a.datatype, clip(n.text))
		return
	}
	fits = fits && a.addInteger(value, n.negative)
	if !fits {
		lowest, highest := integerRange(a.datatype)
		a.fail(s, a.rank, "%s is out of range for %v, which holds %d to %d", clip(n.text), a.datatype, int64(-lowest), highest)
	}
}

// addInteger adds the element with that magnitude and sign, unless it is out of range.
func (a *array) addInteger(value uint64, negative bool) (fits bool) {
	lowest, highest := integerRange(a.datatype)
	if (negative && value > lowest) || (!negative && value > highest) {
		return false
	}
	if negative {
		value = -value
	}
	switch a.datatype.Size() {
	case 1:
		a.data = append(a.data, byte(value))
	case 2:
		a.data = binary.LittleEndian.AppendUint16(a.data, uint16(value))
	case 4:
		a.data = binary.LittleEndian.AppendUint32(a.data, uint32(value))
	default:
		a.data = binary.LittleEndian.AppendUint64(a.data, value)
	}
	return true
}

func (a *array) readBytes(s *scanner) {
	if s.peek() == '"' {
		a.data = tensor.AppendElement(a.data, s.string())
		return
	}
	start := s.pos
	if encoded, ok := readEncoded(s); ok {
		a.appendBase64(s, encoded)
		return
	}
	if s.err == nil {
		s.pos = start
		a.failType(s, `a string or {"b64": "..."}`)
	}
}

// readEncoded reads {"b64": "..."}. It passes over what a typed model is also told of a file, so that a sender
// need not know which kind of model it calls.
func readEncoded(s *scanner) (encoded []byte, ok bool) {
	if s.peek() != '{' {
		return nil, false
	}
	for i := 0; s.more('}', i); i++ {
		switch key := string(s.key()); {
		case s.peek() != '"':
			return nil, false
		case key == "b64" && !ok:
			encoded, ok = s.string(), true
		case key == "filename" || key == "content_type":
			s.string()
		default:
			return nil, false
		}
	}
	return encoded, ok
}

// appendBase64 adds an element from either alphabet, with or without padding and line breaks.
func (a *array) appendBase64(s *scanner, encoded []byte) {
	encoded = bytes.TrimRight(encoded, "=\r\n")
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(encoded, '-') >= 0 || bytes.IndexByte(encoded, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	// Decode in place, behind a length that is filled in afterwards.
	lengthAt := len(a.data)
	data := tensor.AppendElement(slices.Grow(a.data, 4+encoding.DecodedLen(len(encoded))), "")
	start := len(data)
	data, err := encoding.AppendDecode(data, encoded)
	switch {
	case err == nil:
		binary.LittleEndian.PutUint32(data[lengthAt:], uint32(len(data)-start))
		a.data = data
	case bytes.HasPrefix(encoded, []byte("data:")):
		a.fail(s, a.rank, `"b64" holds a data URL; send only the part after its comma`)
	default:
		a.fail(s, a.rank, `"b64" holds %v`, err)
	}
}
