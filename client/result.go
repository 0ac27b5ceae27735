package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
)

// Result is a model's answer.
type Result struct {
	Model   string
	Version int

	outputs map[string]json.RawMessage
}

// Names lists the outputs, sorted.
func (r *Result) Names() []string { return slices.Sorted(maps.Keys(r.outputs)) }

// Output stores one output in the variable that target points to, which has a slice or
// an array for each of its dimensions: a [][]float32 for FP32 [-1, 3], say.
//
// Integers are exact, and one that does not fit is an error. A BYTES element goes into a
// string or a []byte, whether or not it is text. NaN and both infinities become NaN,
// since the answer does not tell them apart. An interface gets []any, bool, string for
// text, []byte for other BYTES, and [json.Number] or, for NaN, float64.
//
// A typed model's output is one value for one call. An object goes into a struct, a map or an
// interface, as map[string]any. Its null leaves a pointer, a slice or a map nil, but is NaN in a float or an interface.
func (r *Result) Output(name string, target any) error {
	text, ok := r.outputs[name]
	if !ok {
		return fmt.Errorf("jetinfer: the answer has no output %q; it has %q", name, r.Names())
	}
	pointer := reflect.ValueOf(target)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return fmt.Errorf("jetinfer: output %q needs a pointer to a variable, not %T", name, target)
	}
	if err := decode(text, pointer.Elem()); err != nil {
		return fmt.Errorf("jetinfer: output %q does not fit a %v: %w", name, pointer.Type().Elem(), err)
	}
	return nil
}

// decode reads valid JSON. encoding/json alone would read NaN as 0 and text as base64, and cut an array short.
func decode(text []byte, v reflect.Value) error {
	target := v.Addr().Interface()
	_, readsItself := target.(json.Unmarshaler)
	switch kind := v.Kind(); {
	case readsItself:
	case text[0] == 'n' && (kind == reflect.Pointer && !reflect.Zero(v.Type().Elem()).CanFloat() || kind == reflect.Slice || kind == reflect.Map):
		v.SetZero()
		return nil
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decode(text, v.Elem())
	case kind == reflect.Interface && v.NumMethod() == 0:
		natural := reflect.New(naturalType(text)).Elem()
		err := decode(text, natural)
		v.Set(natural)
		return err
	case text[0] == 'n' && v.CanFloat():
		v.SetFloat(math.NaN())
		return nil
	case text[0] == 'n':
		return fmt.Errorf("a %v cannot hold NaN", v.Type())
	case text[0] == '[' && (kind == reflect.Slice || kind == reflect.Array):
		return decodeArray(text, v)
	case text[0] == '{' && kind == reflect.Struct:
		return decodeStruct(text, v)
	case (text[0] == '"' || isFile(text)) && (kind == reflect.String || isBytes(v.Type())):
		return decodeBytes(text, v)
	}
	return json.Unmarshal(text, target)
}

func naturalType(text []byte) reflect.Type {
	switch text[0] {
	case '[':
		return reflect.TypeFor[[]any]()
	case '"':
		return reflect.TypeFor[string]()
	case '{':
		if isFile(text) {
			return reflect.TypeFor[[]byte]()
		}
		return reflect.TypeFor[map[string]any]()
	case 't', 'f':
		return reflect.TypeFor[bool]()
	case 'n':
		return reflect.TypeFor[float64]()
	default:
		return reflect.TypeFor[json.Number]()
	}
}

// isFile tells bytes, which the gateway always writes with this key first, from a typed model's objects.
func isFile(text []byte) bool {
	rest, isObject := bytes.CutPrefix(text, []byte("{"))
	return isObject && bytes.HasPrefix(bytes.TrimSpace(rest), []byte(`"b64"`))
}

// decodeStruct goes by encoding/json's rules, except that a file fills a []byte.
func decodeStruct(text []byte, v reflect.Value) error {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	if members, _ := value.(map[string]any); !isFile(text) {
		for name, member := range members {
			members[name] = bareFiles(member)
		}
	}
	text, _ = json.Marshal(value) // It has just been JSON.
	return json.Unmarshal(text, v.Addr().Interface())
}

// bareFiles replaces each file with its base64, which is how encoding/json reads a []byte.
func bareFiles(value any) any {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			value[i] = bareFiles(item)
		}
	case map[string]any:
		if encoded, ok := value["b64"].(string); ok && (len(value) == 1 || len(value) == 2 && value["content_type"] != nil) {
			return encoded
		}
		for name, member := range value {
			value[name] = bareFiles(member)
		}
	}
	return value
}

func decodeArray(text []byte, v reflect.Value) error {
	element := reflect.Zero(v.Type().Elem())
	if v.Kind() == reflect.Slice && (element.CanFloat() || element.CanInt() || element.CanUint()) && !bytes.Contains(text, []byte("null")) {
		v.SetZero()
		return json.Unmarshal(text, v.Addr().Interface())
	}
	var elements []json.RawMessage
	if err := json.Unmarshal(text, &elements); err != nil {
		return err
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), len(elements), len(elements)))
	} else if v.Len() != len(elements) {
		return fmt.Errorf("a dimension has size %d, not %d", len(elements), v.Len())
	}
	for i, text := range elements {
		if err := decode(text, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func decodeBytes(text []byte, v reflect.Value) (err error) {
	var element struct{ B64 []byte }
	if text[0] == '{' {
		err = json.Unmarshal(text, &element)
	} else {
		var plain string
		err = json.Unmarshal(text, &plain)
		element.B64 = []byte(plain)
	}
	if v.Kind() == reflect.String {
		v.SetString(string(element.B64))
	} else {
		v.SetBytes(element.B64)
	}
	return err
}
