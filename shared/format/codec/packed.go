package codec

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A packed array is {"datatype": "FP32", "shape": [2, 3], "b64": "..."}, with its elements as in a binary tensor. It
// stands for the nested JSON arrays of the same numbers, and is cast by their rules. So its sender, unlike that of a
// V2 request, need not know the signature, which a push or a split of traffic can change under it.

// readPacked reads a packed array for the named input. If something else comes next, it reads nothing and returns false.
func readPacked(s *scanner, name string) (tensor.Tensor, bool) {
	if s.peek() != '{' {
		return tensor.Tensor{}, false
	}
	start := s.pos
	var datatype, encoded []byte
	var shape tensor.Shape
	members := 0
	for ; s.more('}', members); members++ {
		switch key, opener := string(s.key()), s.peek(); {
		case key == "datatype" && opener == '"':
			datatype = s.string()
		case key == "b64" && opener == '"':
			encoded = s.string()
		case key == "shape" && opener == '[':
			shape = readPackedShape(s)
		default:
			s.skip()
		}
	}
	if s.err != nil || members != 3 || datatype == nil || encoded == nil || shape == nil {
		s.pos, s.err = start, nil
		return tensor.Tensor{}, false
	}
	t, err := unpack(name, string(datatype), shape, encoded)
	if err != nil {
		s.fail(invalid("input %q: the packed array %v", name, err))
	}
	return t, true
}

// readPackedShape keeps one dimension more than a shape may have, which is enough for Validate to refuse it.
func readPackedShape(s *scanner) tensor.Shape {
	shape := tensor.Shape{}
	for i := 0; s.more(']', i); i++ {
		dim := s.count("a dimension")
		if i <= tensor.MaxRank {
			shape = append(shape, dim)
		}
	}
	return shape
}

func unpack(name, datatypeName string, shape tensor.Shape, encoded []byte) (tensor.Tensor, error) {
	datatype, err := tensor.ParseDatatype(datatypeName)
	if err != nil || datatype == tensor.Bytes {
		return tensor.Tensor{}, fmt.Errorf("has the datatype %.20q; use BOOL or that of a number, such as FP32", datatypeName)
	}
	if err := shape.Validate(); err != nil {
		return tensor.Tensor{}, fmt.Errorf("cannot be: %w", err)
	}
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("holds %w", err)
	}
	if size := shape.Elements() * datatype.Size(); size != len(data) {
		return tensor.Tensor{}, fmt.Errorf("has %d bytes, but %v of shape %v takes %d", len(data), datatype, shape, size)
	}
	if datatype == tensor.Bool && len(data) > 0 && slices.Max(data) > 1 {
		return tensor.Tensor{}, fmt.Errorf("has the byte %d, but a BOOL is 0 or 1", slices.Max(data))
	}
	return tensor.Tensor{Name: name, Datatype: datatype, Shape: shape, Data: data}, nil
}

// addPacked takes a packed array as the value at the given depth.
func (a *array) addPacked(s *scanner, depth int, t tensor.Tensor) {
	rank := depth + len(t.Shape)
	switch {
	case s.err != nil:
		return
	case rank > tensor.MaxRank:
		a.fail(s, 0, "arrays are nested more than %d deep", tensor.MaxRank)
		return
	case a.rank < 0:
		a.rank, a.sized = rank, depth
		copy(a.dims[depth:], t.Shape)
	case !slices.Equal(a.dims[depth:a.rank], t.Shape):
		a.fail(s, depth, "this array has shape %v, but earlier ones have %v; all must have the same shape", t.Shape, a.shape()[depth:])
		return
	}
	switch {
	case t.Datatype == a.datatype && len(a.data) == 0:
		a.data = t.Data
	case t.Datatype == a.datatype || len(t.Data) == 0:
		a.data = append(a.data, t.Data...)
	case t.Datatype == tensor.Bool || a.datatype == tensor.Bool:
		a.fail(s, depth, "expected %v, found an array of %v", a.datatype, t.Datatype)
	default:
		a.cast(s, depth, t)
	}
}

// cast adds numbers of another datatype.
func (a *array) cast(s *scanner, depth int, t tensor.Tensor) {
	a.data = slices.Grow(a.data, t.Shape.Elements()*a.datatype.Size())
	size := t.Datatype.Size()
	for i := range t.Shape.Elements() {
		element := t.Data[i*size : (i+1)*size]
		var fits bool
		if t.Datatype.IsFloat() {
			fits = a.castFloat(floatOf(t.Datatype, element))
		} else {
			fits = a.castInteger(integerOf(t.Datatype, element))
		}
		if fits {
			continue
		}
		for dim, rest := len(t.Shape)-1, i; dim >= 0; dim-- {
			a.index[depth+dim], rest = rest%t.Shape[dim], rest/t.Shape[dim]
		}
		if a.datatype.IsFloat() {
			a.fail(s, a.rank, "%s is out of range for %v, whose largest value is %.5g", elementText(t.Datatype, element), a.datatype, largestFloat(a.datatype))
			return
		}
		lowest, highest := integerRange(a.datatype)
		a.fail(s, a.rank, "expected a whole number from %d to %d for %v, found %s", int64(-lowest), highest, a.datatype, elementText(t.Datatype, element))
		return
	}
}

func (a *array) castFloat(value float64) (fits bool) {
	if a.datatype.IsFloat() {
		stored := a.addFloat(value)
		return !math.IsInf(stored, 0) || math.IsInf(value, 0)
	}
	magnitude := math.Abs(value)
	return magnitude == math.Trunc(magnitude) && magnitude < 1<<64 && a.addInteger(uint64(magnitude), value < 0)
}

func (a *array) castInteger(magnitude uint64, negative bool) (fits bool) {
	switch {
	case !a.datatype.IsFloat():
		return a.addInteger(magnitude, negative)
	case negative:
		return a.castFloat(-float64(magnitude))
	default:
		return a.castFloat(float64(magnitude))
	}
}

func floatOf(datatype tensor.Datatype, element []byte) float64 {
	switch datatype {
	case tensor.FP64:
		return math.Float64frombits(binary.LittleEndian.Uint64(element))
	case tensor.FP32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(element)))
	default:
		return float64(datatype.FromHalf(binary.LittleEndian.Uint16(element)))
	}
}

func integerOf(datatype tensor.Datatype, element []byte) (magnitude uint64, negative bool) {
	var wide [8]byte
	spare := 64 - 8*copy(wide[:], element)
	value := binary.LittleEndian.Uint64(wide[:])
	if signed := int64(value<<spare) >> spare; isSigned(datatype) && signed < 0 {
		return -uint64(signed), true
	}
	return value, false
}

// elementText spells out a number for a message.
func elementText(datatype tensor.Datatype, element []byte) string {
	if datatype.IsFloat() {
		return strconv.FormatFloat(floatOf(datatype, element), 'g', -1, max(32, 8*len(element)))
	}
	w := elementWriter{datatype: datatype, rest: element}
	return string(w.appendNext(nil))
}

// appendPacked writes a tensor that is not BYTES as a packed array.
func appendPacked(buf []byte, t tensor.Tensor) []byte {
	buf = appendString(append(buf, `{"datatype":`...), t.Datatype.String())
	buf = append(append(append(buf, `,"shape":`...), t.Shape.String()...), `,"b64":"`...)
	return append(base64.StdEncoding.AppendEncode(buf, t.Data), `"}`...)
}
