package modeldir

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// numberPattern is a decimal number. With a leading zero it would be octal to
// some YAML readers and decimal to others, so that is left as text.
var numberPattern = regexp.MustCompile(`^[-+]?((0|[1-9](_?[0-9])*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$`)

// nodeDecoder is a type that reads itself, because it may be written in several ways.
type nodeDecoder interface {
	decodeNode(n *node, path []string) error
}

// decode fills the value that target points to, going by JSON tags. It stands in
// for a YAML library's decoder so that every error is a *spec.FieldError with the
// key's path, also inside the options of operations.
func decode(n *node, target any, path []string) error {
	return decodeValue(n, reflect.ValueOf(target).Elem(), path)
}

func decodeValue(n *node, v reflect.Value, path []string) error {
	if handled, err := decodeCustom(n, v.Addr().Interface(), path); handled {
		return err
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decodeValue(n, v.Elem(), path)
	case reflect.Struct:
		return decodeStruct(n, v, path)
	case reflect.Map:
		return decodeMap(n, v, path)
	case reflect.Slice, reflect.Array:
		return decodeList(n, v, path)
	default:
		return decodeScalar(n, v, path)
	}
}

func decodeCustom(n *node, target any, path []string) (handled bool, err error) {
	switch target := target.(type) {
	case nodeDecoder:
		return true, target.decodeNode(n, path)
	case *time.Duration:
		*target, err = parseDuration(n, path)
		return true, err
	case *any:
		*target = n.untyped()
	case json.Unmarshaler:
		var text []byte
		text, err = json.Marshal(n.untyped())
		if err == nil {
			err = target.UnmarshalJSON(text)
		}
	case encoding.TextUnmarshaler:
		if n.kind != kindScalar {
			return true, failf(path, "must be text, not %v", n)
		}
		err = target.UnmarshalText([]byte(n.text))
	default:
		return false, nil
	}
	if _, placed := errors.AsType[*spec.FieldError](err); err != nil && !placed {
		err = &spec.FieldError{Path: path, Message: fmt.Sprintf("%s: %v", label(path), err)}
	}
	return true, err
}

// decodeStruct refuses keys that v has no field for, except the others, which somebody else reads.
func decodeStruct(n *node, v reflect.Value, path []string, others ...string) error {
	fields := map[string][]int{}
	var keys []string
	for _, field := range reflect.VisibleFields(v.Type()) {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.IsExported() || tag == "-" || (field.Anonymous && tag == "") {
			continue
		}
		key := cmp.Or(tag, field.Name)
		fields[key], keys = field.Index, append(keys, key)
	}
	for _, key := range others {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if n.kind != kindMapping {
		return failf(path, "must be a mapping with keys from {%s}, not %v", strings.Join(keys, ", "), n)
	}
	for _, p := range n.pairs {
		index, ok := fields[p.key]
		if !ok && !slices.Contains(keys, p.key) {
			inside := ""
			if len(path) > 0 {
				inside = " in " + label(path)
			}
			return &spec.FieldError{Path: below(path, p.key),
				Message: fmt.Sprintf("unknown key %q%s; %s", p.key, inside, suggest.Hint(p.key, keys))}
		}
		// A key without a value is as good as absent, which is how a version takes back a key of the top file.
		if !ok || p.value.kind == kindNull {
			continue
		}
		if err := decodeValue(p.value, v.FieldByIndex(index), below(path, p.key)); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(n *node, v reflect.Value, path []string) error {
	if n.kind != kindMapping {
		return failf(path, "must be a mapping, such as {key: value}, not %v", n)
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range n.pairs {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := decodeScalar(&node{kind: kindScalar, text: p.key}, key, nil); err != nil {
			return &spec.FieldError{Path: below(path, p.key), Message: fmt.Sprintf("a key of %s%v", label(path), err)}
		}
		if v.MapIndex(key).IsValid() {
			return failf(below(path, p.key), "is given twice")
		}
		if err := decodeValue(p.value, value, below(path, p.key)); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

func decodeList(n *node, v reflect.Value, path []string) error {
	switch {
	case n.kind != kindList:
		return failf(path, "must be a list, in [brackets] or with a dash before each item, not %v", n)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), len(n.items), len(n.items)))
	case v.Len() != len(n.items):
		return failf(path, "must have %d items, not %d", v.Len(), len(n.items))
	}
	for i, item := range n.items {
		if err := decodeValue(item, v.Index(i), below(path, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return nil
}

func decodeScalar(n *node, v reflect.Value, path []string) error {
	switch {
	case v.Kind() == reflect.String:
		if n.kind != kindScalar {
			return failf(path, "must be text, not %v", n)
		}
		v.SetString(n.text)
	case v.Kind() == reflect.Bool:
		value, ok := n.boolean()
		if !ok {
			return failf(path, "must be true or false, not %v", n)
		}
		v.SetBool(value)
	case v.CanFloat():
		value, ok := n.number()
		if !ok || v.OverflowFloat(value) {
			return failf(path, "must be a finite number, such as 0.5, not %v", n)
		}
		v.SetFloat(value)
	case v.CanInt() || v.CanUint():
		return decodeInteger(n, v, path)
	default:
		return failf(path, "cannot be set in %s", configName)
	}
	return nil
}

func decodeInteger(n *node, v reflect.Value, path []string) error {
	// Beyond this a float64 no longer holds every whole number.
	const exact = 1<<53 - 1
	value, ok := n.number()
	if !ok || value != math.Trunc(value) {
		return failf(path, "must be a whole number, not %v", n)
	}
	least, most := 0.0, min(math.Ldexp(1, v.Type().Bits())-1, exact)
	if v.CanInt() {
		least, most = max(-math.Ldexp(1, v.Type().Bits()-1), -exact), min(math.Ldexp(1, v.Type().Bits()-1)-1, exact)
	}
	if value < least || value > most {
		return failf(path, "is %s; it must be from %.0f to %.0f", n.text, least, most)
	}
	v.Set(reflect.ValueOf(value).Convert(v.Type()))
	return nil
}

func (n *node) boolean() (value, ok bool) {
	word := strings.ToLower(n.text)
	value = slices.Contains([]string{"true", "yes", "on"}, word)
	return value, value || slices.Contains([]string{"false", "no", "off"}, word)
}

func (n *node) number() (float64, bool) {
	if strings.HasPrefix(n.text, "0x") || strings.HasPrefix(n.text, "0o") {
		value, err := strconv.ParseInt(n.text, 0, 54)
		return float64(value), err == nil
	}
	if !numberPattern.MatchString(n.text) {
		return 0, false
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(n.text, "_", ""), 64)
	return value, err == nil
}

// untyped is the value as JSON would hold it, for keys whose type is the user's choice.
func (n *node) untyped() any {
	switch n.kind {
	case kindNull:
		return nil
	case kindList:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = item.untyped()
		}
		return items
	case kindMapping:
		values := make(map[string]any, len(n.pairs))
		for _, p := range n.pairs {
			values[p.key] = p.value.untyped()
		}
		return values
	}
	if n.quoted {
		return n.text
	}
	if word := strings.ToLower(n.text); word == "true" || word == "false" {
		return word == "true"
	}
	value, ok := n.number()
	if !ok {
		return n.text
	}
	// As written, so that long integers are not rounded and 1.0 reaches Python as a float.
	if text := strings.TrimPrefix(strings.ReplaceAll(n.text, "_", ""), "+"); json.Valid([]byte(text)) {
		return json.Number(text)
	}
	return value
}
