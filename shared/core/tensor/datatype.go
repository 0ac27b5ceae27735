package tensor

import (
	"fmt"
	"strings"
)

// Datatype is an element type of the Open Inference Protocol.
type Datatype uint8

// The numbers are stored in envelopes and must never change.
const (
	Bool Datatype = iota + 1
	Uint8
	Uint16
	Uint32
	Uint64
	Int8
	Int16
	Int32
	Int64
	FP16
	FP32
	FP64
	Bytes
	BF16
)

var datatypes = [...]struct {
	name string
	size int
}{
	Bool: {"BOOL", 1}, Bytes: {"BYTES", 0},
	Uint8: {"UINT8", 1}, Uint16: {"UINT16", 2}, Uint32: {"UINT32", 4}, Uint64: {"UINT64", 8},
	Int8: {"INT8", 1}, Int16: {"INT16", 2}, Int32: {"INT32", 4}, Int64: {"INT64", 8},
	FP16: {"FP16", 2}, BF16: {"BF16", 2}, FP32: {"FP32", 4}, FP64: {"FP64", 8},
}

// ParseDatatype reads a protocol name such as "FP32", in any letter case.
func ParseDatatype(name string) (Datatype, error) {
	for d := Bool; d.Valid(); d++ {
		if strings.EqualFold(name, d.String()) {
			return d, nil
		}
	}
	var names []string
	for d := Bool; d.Valid(); d++ {
		names = append(names, d.String())
	}
	return 0, fmt.Errorf("unknown datatype %q; use one of %s", name, strings.Join(names, ", "))
}

// Valid reports whether d is one of the declared datatypes.
func (d Datatype) Valid() bool { return d >= Bool && int(d) < len(datatypes) }

// Size is the bytes of one element, and 0 for Bytes, whose elements vary.
func (d Datatype) Size() int { return datatypes[d].size }

// IsFloat reports whether d is a floating-point type.
func (d Datatype) IsFloat() bool { return d == FP16 || d == BF16 || d == FP32 || d == FP64 }

// IsInteger reports whether d is a signed or unsigned integer type.
func (d Datatype) IsInteger() bool { return d >= Uint8 && d <= Int64 }

func (d Datatype) String() string {
	if !d.Valid() {
		return fmt.Sprintf("datatype(%d)", uint8(d))
	}
	return datatypes[d].name
}

// MarshalText writes the protocol name.
func (d Datatype) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads the protocol name.
func (d *Datatype) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDatatype(string(text))
	return err
}
