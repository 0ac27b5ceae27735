package onnxfile

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// MaxConstant is the most elements of a Constant whose values are read. Shapes and axes are that small, and weights are not.
const MaxConstant = 64

// Attribute is a setting of a node. Asked for a type that it does not have, it gives the zero value.
type Attribute struct{ message field }

// Constant is a tensor that is written in the file.
type Constant struct {
	Dims []int64
	// Datatype is 0 for a type that the inference protocol lacks.
	Datatype tensor.Datatype
	// Ints has the values of a small BOOL, INT32 or INT64 tensor, and Floats those of a small FP32 one.
	Ints   []int64
	Floats []float32
}

func readAttributes(parent field, number protowire.Number) map[string]Attribute {
	attributes := map[string]Attribute{}
	for message := range parent.all(number) {
		attributes[message.get(attributeName).text()] = Attribute{message}
	}
	return attributes
}

// Int returns the value of an integer.
func (a Attribute) Int() int64 { return int64(a.message.get(attributeInt).varint) }

// Ints returns the values of a list of integers.
func (a Attribute) Ints() []int64 { return a.message.ints(attributeInts) }

// Text returns the value of a string.
func (a Attribute) Text() string { return a.message.get(attributeString).text() }

// HasText reports whether a list of strings holds a short text, without keeping the list.
func (a Attribute) HasText(text string) bool {
	for member := range a.message.all(attributeStrings) {
		if len(text) > windowSize || member.is(text) {
			return true
		}
	}
	return false
}

// Len returns the length of a list of integers or of strings.
func (a Attribute) Len() int64 {
	length := int64(len(a.Ints()))
	for range a.message.all(attributeStrings) {
		length++
	}
	return length
}

// Graph returns the value of a graph.
func (a Attribute) Graph() Graph { return Graph{a.message.get(attributeGraph)} }

// Reference is, inside a function, the name of the caller's attribute that stands for this one, or else "".
func (a Attribute) Reference() string { return a.message.get(attributeReference).text() }

// Constant returns a tensor, a number or a list of numbers as a tensor.
func (a Attribute) Constant() (Constant, bool) {
	for f := range a.message.fields() {
		switch f.number {
		case attributeTensor:
			return readConstant(f), true
		case attributeInt:
			return Constant{Datatype: tensor.Int64, Ints: []int64{a.Int()}}, true
		case attributeFloat:
			return Constant{Datatype: tensor.FP32, Floats: a.message.floats(f.number)}, true
		case attributeInts:
			ints := a.Ints()
			return Constant{Dims: []int64{int64(len(ints))}, Datatype: tensor.Int64, Ints: ints}, true
		case attributeFloats:
			floats := a.message.floats(f.number)
			return Constant{Dims: []int64{int64(len(floats))}, Datatype: tensor.FP32, Floats: floats}, true
		}
	}
	return Constant{}, false
}

func readConstant(message field) Constant {
	c := Constant{Dims: message.ints(tensorDims)}
	c.Datatype, _ = Datatype(int(message.get(tensorDataType).varint))
	elements := int64(1)
	for _, dim := range c.Dims {
		elements *= dim
		if dim < 0 || dim > MaxConstant || elements > MaxConstant {
			return c
		}
	}
	switch c.Datatype {
	case tensor.FP32:
		c.Floats = append(message.floats(tensorFloatData), message.floats(tensorRawData)...)
	case tensor.Bool, tensor.Int32, tensor.Int64:
		c.Ints = append(message.ints(tensorInt32Data), message.ints(tensorInt64Data)...)
		raw, size := []byte(message.get(tensorRawData).text()), c.Datatype.Size()
		for ; len(raw) >= size; raw = raw[size:] {
			c.Ints = append(c.Ints, rawInt(c.Datatype, raw))
		}
	}
	return c
}

func rawInt(datatype tensor.Datatype, raw []byte) int64 {
	switch datatype {
	case tensor.Int64:
		return int64(binary.LittleEndian.Uint64(raw))
	case tensor.Int32:
		return int64(int32(binary.LittleEndian.Uint32(raw)))
	default:
		return int64(raw[0])
	}
}

func (f field) ints(number protowire.Number) (values []int64) {
	for child := range f.all(number) {
		values = child.appendInts(values)
	}
	return values
}

// floats reads a repeated float, packed or not, or raw bytes that hold floats.
func (f field) floats(number protowire.Number) (values []float32) {
	const size = 4
	for child := range f.all(number) {
		if child.kind == protowire.Fixed32Type {
			child.start -= size // A number ends where its field does.
		}
		for at := child.start; at+size <= child.end && f.source.keep(0); at += size {
			values = append(values, math.Float32frombits(binary.LittleEndian.Uint32(f.source.peek(at, at+size))))
		}
	}
	return values
}
