// Package tensor holds the one tensor type that every API, queue and runtime shares.
package tensor

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxRank is the most dimensions a tensor may have.
const MaxRank = 32

// maxElements keeps element and byte counts far from overflow.
const maxElements = math.MaxInt64 >> 16

// lengthPrefix is the size of the length before each Bytes element.
const lengthPrefix = 4

// Tensor is a named array. Tensors share their Shape and Data freely, so neither
// may be changed once the tensor has been handed on.
type Tensor struct {
	Name     string
	Datatype Datatype
	Shape    Shape
	// Data is row-major and little-endian. Each Bytes element follows its uint32 length.
	Data []byte
}

// Shape lists dimensions. In a signature, -1 stands for any size.
type Shape []int

// Elements is the product of the dimensions of a shape that has passed Validate.
func (s Shape) Elements() int {
	n := 1
	for _, dim := range s {
		n *= dim
	}
	return n
}

// Validate refuses shapes with negative dimensions, too many of them, or an overflowing product.
func (s Shape) Validate() error {
	if len(s) > MaxRank {
		return fmt.Errorf("shape has %d dimensions; the limit is %d", len(s), MaxRank)
	}
	n := 1
	for _, dim := range s {
		if dim < 0 {
			return fmt.Errorf("shape %v has a negative dimension", s)
		}
		if dim > maxElements/n {
			return fmt.Errorf("shape %v has too many elements", s)
		}
		n *= max(dim, 1)
	}
	return nil
}

// Fits reports whether one tensor could have both shapes, where -1 matches any size.
func (s Shape) Fits(other Shape) bool {
	return slices.EqualFunc(s, other, func(a, b int) bool { return a == b || a == -1 || b == -1 })
}

// Within reports whether every tensor of this shape also has the outer one.
func (s Shape) Within(outer Shape) bool {
	return slices.EqualFunc(s, outer, func(a, b int) bool { return a == b || b == -1 })
}

// WithRows returns a copy of s whose dimension 0 is rows.
func (s Shape) WithRows(rows int) Shape {
	return append(append(make(Shape, 0, len(s)), rows), s[1:]...)
}

func (s Shape) String() string {
	dims := make([]string, len(s))
	for i, dim := range s {
		dims[i] = strconv.Itoa(dim)
	}
	return "[" + strings.Join(dims, ", ") + "]"
}

// Validate checks that Data holds exactly the elements that Shape promises.
// The other functions of this package assume that it has passed.
func (t Tensor) Validate() error {
	if !t.Datatype.Valid() {
		return fmt.Errorf("tensor %q has unknown %v", t.Name, t.Datatype)
	}
	if err := t.Shape.Validate(); err != nil {
		return fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	want := t.Shape.Elements()
	if t.Datatype != Bytes {
		if size := want * t.Datatype.Size(); size != len(t.Data) {
			return fmt.Errorf("tensor %q: %v of shape %v takes %d bytes, but %d were given",
				t.Name, t.Datatype, t.Shape, size, len(t.Data))
		}
		return nil
	}
	got := 0
	for rest := t.Data; len(rest) > 0; got++ {
		if len(rest) < lengthPrefix || int(binary.LittleEndian.Uint32(rest)) > len(rest)-lengthPrefix {
			return fmt.Errorf("tensor %q: BYTES element %d is cut short", t.Name, got)
		}
		_, rest = cutElement(rest)
	}
	if got != want {
		return fmt.Errorf("tensor %q: shape %v takes %d elements, but %d were given", t.Name, t.Shape, want, got)
	}
	return nil
}

// Renamed returns the same data under another name.
func (t Tensor) Renamed(name string) Tensor {
	t.Name = name
	return t
}

// Find returns the tensor with the given name.
func Find(tensors []Tensor, name string) (Tensor, bool) {
	for _, t := range tensors {
		if t.Name == name {
			return t, true
		}
	}
	return Tensor{}, false
}

// DataSize is the bytes of data that the tensors hold together.
func DataSize(tensors []Tensor) int {
	size := 0
	for _, t := range tensors {
		size += len(t.Data)
	}
	return size
}

func cutElement(data []byte) (element, rest []byte) {
	end := lengthPrefix + int(binary.LittleEndian.Uint32(data))
	return data[lengthPrefix:end:end], data[end:]
}
