package client

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxDepth is more than any tensor needs. It stops a value that contains itself.
const maxDepth = 128

func encodeInputs(inputs any) (body io.Reader, contentType string, err error) {
	const rawFile = "application/octet-stream"
	switch file := inputs.(type) {
	case []byte:
		return bytes.NewReader(file), rawFile, nil
	case string:
		return strings.NewReader(file), rawFile, nil
	case io.Reader:
		if _, closes := file.(io.Closer); closes {
			file = struct{ io.Reader }{file} // net/http would close what belongs to the caller.
		}
		return file, rawFile, nil
	}
	var e encoder
	if err := e.value(reflect.ValueOf(inputs), 0); err != nil {
		return nil, "", err
	}
	// The gateway would take any other JSON for a raw file.
	if !bytes.HasPrefix(bytes.TrimPrefix(e.text, []byte("[")), []byte("{")) && string(e.text) != "[]" {
		return nil, "", fmt.Errorf(`a %T does not name the model's inputs; use a struct, or a map such as map[string]any{"x": value}`, inputs)
	}
	return bytes.NewReader(e.text), "application/json", nil
}

// encoder writes the gateway's JSON. encoding/json would refuse NaN, turn a []byte into
// text, replace bytes that are not UTF-8, and write an empty row as null, which means NaN.
type encoder struct{ text []byte }

func (e *encoder) value(v reflect.Value, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("nested more than %d deep", maxDepth)
	}
	indirect := v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface
	switch {
	case !v.IsValid() || indirect && v.IsNil():
		e.text = append(e.text, "null"...)
	case v.Kind() != reflect.Interface && writesItself(v.Type()):
		return e.standard(v.Interface())
	case v.CanAddr() && v.Type().PkgPath() != "" && writesItself(reflect.PointerTo(v.Type())):
		return e.standard(v.Addr().Interface())
	case indirect:
		return e.value(v.Elem(), depth+1)
	case v.CanFloat():
		e.float(v.Float(), v.Type().Bits())
	case v.CanInt():
		e.text = strconv.AppendInt(e.text, v.Int(), 10)
	case v.CanUint():
		e.text = strconv.AppendUint(e.text, v.Uint(), 10)
	case isBytes(v.Type()):
		e.binary(v.Bytes())
	case v.Kind() == reflect.String && !utf8.ValidString(v.String()):
		e.binary([]byte(v.String()))
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		return e.array(v, depth)
	case v.Kind() == reflect.Struct:
		return e.object(structMembers(v), depth)
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		return e.object(mapMembers(v), depth)
	default:
		return e.standard(v.Interface())
	}
	return nil
}

func writesItself(t reflect.Type) bool {
	return t.NumMethod() > 0 && t.Implements(reflect.TypeFor[json.Marshaler]())
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func (e *encoder) standard(value any) error {
	text, err := json.Marshal(value)
	e.text = append(e.text, text...)
	return err
}

func (e *encoder) float(value float64, bits int) {
	switch {
	case math.IsInf(value, 1):
		e.text = append(e.text, "Infinity"...)
	case math.IsInf(value, -1):
		e.text = append(e.text, "-Infinity"...)
	default:
		e.text = strconv.AppendFloat(e.text, value, 'g', -1, bits)
	}
}

func (e *encoder) binary(data []byte) {
	e.text = append(base64.StdEncoding.AppendEncode(append(e.text, `{"b64":"`...), data), `"}`...)
}

func (e *encoder) array(v reflect.Value, depth int) error {
	e.text = append(e.text, '[')
	for i := range v.Len() {
		if i > 0 {
			e.text = append(e.text, ',')
		}
		if err := e.value(v.Index(i), depth+1); err != nil {
			return err
		}
	}
	e.text = append(e.text, ']')
	return nil
}

type member struct {
	name  string
	value reflect.Value
}

func (e *encoder) object(members []member, depth int) error {
	e.text = append(e.text, '{')
	for i, m := range members {
		if i > 0 {
			e.text = append(e.text, ',')
		}
		_ = e.standard(m.name) // A string always encodes.
		e.text = append(e.text, ':')
		if err := e.value(m.value, depth+1); err != nil {
			return fmt.Errorf("%q: %w", m.name, err)
		}
	}
	e.text = append(e.text, '}')
	return nil
}

func mapMembers(v reflect.Value) (members []member) {
	for key, value := range v.Seq2() {
		members = append(members, member{key.String(), value})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return members
}

// structMembers lists the exported fields, with those of embedded structs, as their json tags ask.
func structMembers(v reflect.Value) (members []member) {
	var hidden []int
	for _, field := range reflect.VisibleFields(v.Type()) {
		if hidden != nil && len(field.Index) > len(hidden) && slices.Equal(field.Index[:len(hidden)], hidden) {
			continue
		}
		tag := strings.Split(field.Tag.Get("json"), ",")
		if tag[0] == "-" {
			hidden = field.Index
			continue
		}
		value, err := v.FieldByIndexErr(field.Index)
		if err != nil || !field.IsExported() || embedsStruct(field) {
			continue
		}
		empty := value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
		if empty && slices.Contains(tag[1:], "omitempty") || value.IsZero() && slices.Contains(tag[1:], "omitzero") {
			continue
		}
		members = append(members, member{cmp.Or(tag[0], field.Name), value})
	}
	return members
}

func embedsStruct(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return field.Anonymous && t.Kind() == reflect.Struct
}
