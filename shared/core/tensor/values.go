package tensor

import (
	"encoding/binary"
	"math"
	"strconv"
	"unsafe"

	"github.com/x448/float16"
)

// Element is a Go type whose memory layout is that of a Datatype on the
// little-endian machines that jetinfer runs on.
type Element interface {
	bool | uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64 | float32 | float64
}

// New returns a tensor that shares its memory with values.
func New[T Element](name string, shape Shape, values []T) Tensor {
	return Tensor{Name: name, Datatype: datatypeOf[T](), Shape: shape, Data: rawBytes(values)}
}

// Values reads t's data as T, which must have the size of t's elements. The
// result shares t's memory when that is aligned for T.
func Values[T Element](t Tensor) []T {
	size := int(unsafe.Sizeof(*new(T)))
	start := unsafe.Pointer(unsafe.SliceData(t.Data))
	if len(t.Data) > 0 && uintptr(start)%uintptr(size) == 0 {
		return unsafe.Slice((*T)(start), len(t.Data)/size)
	}
	values := make([]T, len(t.Data)/size)
	copy(rawBytes(values), t.Data)
	return values
}

// NewBytes returns a Bytes tensor that holds a copy of elements.
func NewBytes[T string | []byte](name string, shape Shape, elements []T) Tensor {
	size := 0
	for _, element := range elements {
		size += lengthPrefix + len(element)
	}
	data := make([]byte, 0, size)
	for _, element := range elements {
		data = AppendElement(data, element)
	}
	return Tensor{Name: name, Datatype: Bytes, Shape: shape, Data: data}
}

// AppendElement adds one element to the data of a Bytes tensor.
func AppendElement[T string | []byte](data []byte, element T) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
}

// Elements returns the elements of a Bytes tensor, which share its memory.
func (t Tensor) Elements() [][]byte {
	elements := make([][]byte, t.Shape.Elements())
	rest := t.Data
	for i := range elements {
		elements[i], rest = cutElement(rest)
	}
	return elements
}

// Float64s returns a copy of any tensor but a Bytes one, widened to float64.
// Integers beyond 2^53 are rounded.
func (t Tensor) Float64s() []float64 {
	switch t.Datatype {
	case Bool, Uint8:
		return convert[float64](t.Data)
	case Uint16:
		return convert[float64](Values[uint16](t))
	case Uint32:
		return convert[float64](Values[uint32](t))
	case Uint64:
		return convert[float64](Values[uint64](t))
	case Int8:
		return convert[float64](Values[int8](t))
	case Int16:
		return convert[float64](Values[int16](t))
	case Int32:
		return convert[float64](Values[int32](t))
	case Int64:
		return convert[float64](Values[int64](t))
	case FP32:
		return convert[float64](Values[float32](t))
	case FP64:
		return convert[float64](Values[float64](t))
	case FP16, BF16:
		values := make([]float64, t.Shape.Elements())
		for i, bits := range Values[uint16](t) {
			values[i] = float64(t.Datatype.FromHalf(bits))
		}
		return values
	default:
		panic("tensor: Float64s of " + t.Datatype.String())
	}
}

// FromFloat64s narrows values to any datatype but Bytes. Values must be in its range.
func FromFloat64s(name string, datatype Datatype, shape Shape, values []float64) Tensor {
	t := Tensor{Name: name, Datatype: datatype, Shape: shape}
	switch datatype {
	case Bool, Uint8:
		t.Data = convert[uint8](values)
	case Uint16:
		t.Data = rawBytes(convert[uint16](values))
	case Uint32:
		t.Data = rawBytes(convert[uint32](values))
	case Uint64:
		t.Data = rawBytes(convert[uint64](values))
	case Int8:
		t.Data = rawBytes(convert[int8](values))
	case Int16:
		t.Data = rawBytes(convert[int16](values))
	case Int32:
		t.Data = rawBytes(convert[int32](values))
	case Int64:
		t.Data = rawBytes(convert[int64](values))
	case FP32:
		t.Data = rawBytes(convert[float32](values))
	case FP64:
		t.Data = rawBytes(convert[float64](values))
	case FP16, BF16:
		halves := make([]uint16, len(values))
		for i, value := range values {
			halves[i] = datatype.ToHalf(float32(value))
		}
		t.Data = rawBytes(halves)
	default:
		panic("tensor: FromFloat64s to " + datatype.String())
	}
	return t
}

// FromHalf widens the bits of an FP16 or BF16 element.
func (d Datatype) FromHalf(bits uint16) float32 {
	if d == BF16 {
		return math.Float32frombits(uint32(bits) << 16)
	}
	return float16.Frombits(bits).Float32()
}

// ToHalf rounds value to the nearest FP16 or BF16 element, ties to even.
func (d Datatype) ToHalf(value float32) uint16 {
	if d != BF16 {
		return float16.Fromfloat32(value).Bits()
	}
	const quietNaN = 0x7fc0
	if math.IsNaN(float64(value)) {
		return quietNaN
	}
	bits := math.Float32bits(value)
	return uint16((bits + 0x7fff + (bits>>16)&1) >> 16)
}

type number interface {
	uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64 | float32 | float64
}

func convert[To, From number](values []From) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}

func rawBytes[T Element](values []T) []byte {
	size := int(unsafe.Sizeof(*new(T)))
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*size)
}

func datatypeOf[T Element]() Datatype {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case float32:
		return FP32
	default:
		return FP64
	}
}

// Decimals is Float64s with each element as the shortest decimal that reads back the same, which is how an answer
// shows it. An FP32 0.9 then equals a written 0.9, where its exact value is slightly less. Whole numbers stay exact.
func (t Tensor) Decimals() []float64 {
	values := t.Float64s()
	if t.Datatype == FP64 {
		return values
	}
	var text [32]byte
	for i, value := range values {
		if value == math.Trunc(value) {
			continue
		}
		if t.Datatype != FP32 {
			value = float64(t.Datatype.ShortestHalf(t.Datatype.ToHalf(float32(value))))
		}
		values[i], _ = strconv.ParseFloat(string(strconv.AppendFloat(text[:0], value, 'g', -1, 32)), 64) // It reads all that it writes.
	}
	return values
}

// ShortestHalf returns the float32 with the fewest decimal digits that rounds to
// the given FP16 or BF16 element.
func (d Datatype) ShortestHalf(bits uint16) float32 {
	const enoughDigits = 5
	exact := float64(d.FromHalf(bits))
	if exact == 0 || math.IsNaN(exact) || math.IsInf(exact, 0) {
		return float32(exact)
	}
	leading := int(math.Floor(math.Log10(math.Abs(exact))))
	for digits := range enoughDigits {
		unit := math.Pow10(leading - digits)
		nearest := math.RoundToEven(exact / unit)
		// At a power of two the gap above is the wider, so the farther neighbour may do.
		for _, units := range [...]float64{nearest, nearest + math.Copysign(1, exact)} {
			if candidate := float32(units * unit); d.ToHalf(candidate) == bits {
				return candidate
			}
		}
	}
	return float32(exact)
}
