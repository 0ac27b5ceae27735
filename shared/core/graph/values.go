package graph

import (
	"encoding/json"
	"math"
	"reflect"
	"strconv"

	"github.com/expr-lang/expr/types"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// rowType is what a condition sees of a tensor.
func rowType(info tensor.Info) types.Type {
	if info.AnyRank {
		return types.Any
	}
	t := reflect.TypeFor[int]()
	switch {
	case info.Datatype == tensor.Bool:
		t = reflect.TypeFor[bool]()
	case info.Datatype == tensor.Bytes:
		t = reflect.TypeFor[string]()
	case info.Datatype.IsFloat():
		t = reflect.TypeFor[float64]()
	}
	for range len(info.Shape) - 1 {
		t = reflect.SliceOf(t)
	}
	return types.TypeOf(reflect.Zero(t).Interface())
}

// rowReader gives a tensor's rows as values, one at a time. A scalar has row 0.
type rowReader struct {
	tensor tensor.Tensor
	// shape, elements and items describe one row. items counts its lists as well as its elements.
	shape    tensor.Shape
	elements int
	items    float64
	texts    [][]byte
}

func newRowReader(t tensor.Tensor) rowReader {
	r := rowReader{tensor: t, shape: t.Shape[min(1, len(t.Shape)):], items: 1}
	r.elements = r.shape.Elements()
	level := 1.0
	for _, dim := range r.shape {
		level *= float64(dim)
		r.items += level
	}
	if t.Datatype == tensor.Bytes {
		r.texts = t.Elements()
	}
	return r
}

// size is the work of reading a row once.
func (r *rowReader) size(row int) float64 {
	size := r.items
	if r.tensor.Datatype == tensor.Bytes {
		for _, text := range r.texts[row*r.elements:][:r.elements] {
			size += float64(len(text) / bytesPerOperation)
		}
	}
	return size
}

func (r *rowReader) value(row int) any {
	datatype, size := r.tensor.Datatype, r.elements*r.tensor.Datatype.Size()
	t := tensor.Tensor{Datatype: datatype, Shape: r.shape, Data: r.tensor.Data[row*size:][:size]}
	switch {
	case datatype == tensor.Bytes:
		return nest(convert(r.texts[row*r.elements:][:r.elements], func(text []byte) any { return string(text) }), r.shape)
	case datatype == tensor.Bool:
		return nest(convert(t.Data, func(b byte) any { return b != 0 }), r.shape)
	case datatype == tensor.Int64:
		return nest(convert(tensor.Values[int64](t), func(n int64) int { return int(n) }), r.shape)
	case datatype == tensor.Uint64:
		return nest(convert(tensor.Values[uint64](t), unsigned), r.shape)
	case datatype.IsFloat():
		return nest(t.Decimals(), r.shape)
	}
	return nest(convert(t.Float64s(), func(n float64) int { return int(n) }), r.shape)
}

// unsigned rounds what an int cannot hold, which the library would compare as a negative number.
func unsigned(n uint64) any {
	if n > math.MaxInt64 {
		return float64(n)
	}
	return int(n)
}

func convert[From, To any](values []From, each func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = each(value)
	}
	return converted
}

func nest[T any](elements []T, shape tensor.Shape) any {
	switch len(shape) {
	case 0:
		return elements[0]
	case 1:
		return elements
	}
	lists := make([]any, shape[0])
	for i := range lists {
		length := len(elements) / len(lists)
		lists[i] = nest(elements[i*length:][:length:length], shape[1:])
	}
	return lists
}

// parameterValue turns the numbers of decoded JSON, in place, into those that conditions compute with.
func parameterValue(value any) (converted any, size float64) {
	size = 1
	switch value := value.(type) {
	case json.Number:
		if whole, err := strconv.Atoi(string(value)); err == nil {
			return whole, size
		}
		// Out of range it is an infinity, which compares as it should.
		number, _ := value.Float64()
		return number, size
	case string:
		size += float64(len(value) / bytesPerOperation)
	case []any:
		for i, item := range value {
			item, itemSize := parameterValue(item)
			value[i], size = item, size+itemSize
		}
	case map[string]any:
		for key, item := range value {
			item, itemSize := parameterValue(item)
			value[key], size = item, size+itemSize+float64(len(key)/bytesPerOperation)
		}
	}
	return value, size
}
