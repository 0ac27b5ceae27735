package spec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxExactFloat is where float64 stops holding every integer.
const maxExactFloat = 1 << 53

// DefaultRow returns the tensor data of an output's default for one key, or nil if
// it has none. A single value fills the whole row.
func (o *HTTPOptions) DefaultRow(output tensor.Info) ([]byte, error) {
	text, ok := o.Defaults[output.Name]
	if !ok {
		return nil, nil
	}
	value := gjson.ParseBytes(text)
	if value.IsArray() {
		return appendJSONArray(nil, output.Datatype, output.Shape[1:], value)
	}
	element, err := appendJSONElement(nil, output.Datatype, value)
	return bytes.Repeat(element, output.Shape[1:].Elements()), err
}

// AnswerRow returns the tensor data of an output for one key, from the store's
// answer in valid JSON. It is nil if the field is missing or null. An error
// continues a sentence that names the field, and holds none of its text.
func (o *HTTPOptions) AnswerRow(output tensor.Info, answer []byte) ([]byte, error) {
	value := gjson.GetBytes(answer, o.Paths[output.Name])
	if value.Type == gjson.Null {
		return nil, nil
	}
	return appendJSONArray(nil, output.Datatype, output.Shape[1:], value)
}

// appendJSONArray takes lists that are nested like shape, or one flat list.
func appendJSONArray(data []byte, datatype tensor.Datatype, shape tensor.Shape, value gjson.Result) ([]byte, error) {
	if len(shape) == 0 || shape.Elements() == 1 && !value.IsArray() {
		return appendJSONElement(data, datatype, value)
	}
	if !value.IsArray() {
		return nil, fmt.Errorf("has %s where a list of %d belongs", jsonKind(value), shape[0])
	}
	items := value.Array()
	if len(items) == shape.Elements() && !items[0].IsArray() {
		shape = tensor.Shape{len(items)}
	}
	if len(items) != shape[0] {
		return nil, fmt.Errorf("has a list of %d where a list of %d belongs", len(items), shape[0])
	}
	for _, item := range items {
		var err error
		data, err = appendJSONArray(data, datatype, shape[1:], item)
		if err != nil {
			return nil, err
		}
	}
	return data, nil
}

func appendJSONElement(data []byte, datatype tensor.Datatype, value gjson.Result) ([]byte, error) {
	// Stores often quote their numbers, above all 64-bit ones.
	text := strings.TrimSpace(value.Raw)
	if value.Type == gjson.String {
		text = value.Str
	}
	if datatype == tensor.Bytes && value.Type != gjson.Null {
		return tensor.AppendElement(data, text), nil
	}
	switch text {
	case "true":
		text = "1"
	case "false":
		text = "0"
	}
	parse := integerBits
	if datatype.IsFloat() {
		parse = floatBits
	}
	bits, ok := parse(datatype, text)
	if !ok {
		return nil, fmt.Errorf("has %s that %v cannot hold", jsonKind(value), datatype)
	}
	return binary.LittleEndian.AppendUint64(data, bits)[:len(data)+datatype.Size()], nil
}

func floatBits(datatype tensor.Datatype, text string) (bits uint64, ok bool) {
	number, err := strconv.ParseFloat(text, 64)
	narrowed := float32(number)
	switch datatype {
	case tensor.FP64:
		return math.Float64bits(number), err == nil
	case tensor.FP32:
		bits = uint64(math.Float32bits(narrowed))
	default:
		half := datatype.ToHalf(narrowed)
		bits, narrowed = uint64(half), datatype.FromHalf(half)
	}
	return bits, err == nil && math.IsInf(float64(narrowed), 0) == math.IsInf(number, 0)
}

func integerBits(datatype tensor.Datatype, text string) (bits uint64, ok bool) {
	// 3.0 and 1e3 are whole numbers too, as long as reading them rounds nothing.
	if strings.ContainsAny(text, ".eE") {
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) >= maxExactFloat {
			return 0, false
		}
		text = strconv.FormatInt(int64(number), 10)
	}
	width := 8 * datatype.Size()
	switch datatype {
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		number, err := strconv.ParseInt(text, 10, width)
		return uint64(number), err == nil
	case tensor.Bool:
		width = 1
	}
	bits, err := strconv.ParseUint(text, 10, width)
	return bits, err == nil
}

func jsonKind(value gjson.Result) string {
	switch {
	case value.IsArray():
		return "a list"
	case value.IsObject():
		return "an object"
	case value.IsBool():
		return "a boolean"
	case value.Type == gjson.String:
		return "text"
	case value.Type == gjson.Number:
		return "a number"
	default:
		return "a null"
	}
}
