package results

import (
	"encoding/base64"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Objects with more keys than maxMembers between them are more likely maps than records. They stay JSON, as does what lies deeper than maxDepth.
const (
	maxMembers = 256
	maxDepth   = 16
	// exactInFloat is the magnitude up to which a float64 has every whole number.
	exactInFloat = 1 << 53
)

type kindName uint8

const (
	unknownKind kindName = iota
	boolKind
	integerKind
	floatKind
	stringKind
	bytesKind
	listKind
	recordKind
	// mixedKind is for values that share no type. Each is stored as its JSON, in a string.
	mixedKind
)

// valueKind is the Parquet type that holds all of some JSON values. Every part of it may be null.
type valueKind struct {
	is kindName
	// datatype is set for numbers whose type the signature gives.
	datatype tensor.Datatype
	// inexact means that some integer would change as a float.
	inexact bool
	element *valueKind
	names   []string
	members map[string]*valueKind
}

func (k *valueKind) declare(datatype tensor.Datatype) {
	k.is, k.datatype = integerKind, datatype
	if datatype == tensor.Bool {
		k.is = boolKind
	} else if datatype.IsFloat() {
		k.is = floatKind
	}
}

func kindOf(value gjson.Result) kindName {
	switch {
	case value.IsBool():
		return boolKind
	case value.Type == gjson.String:
		return stringKind
	case value.IsArray():
		return listKind
	case value.IsObject():
		if _, ok := bytesOf(value); ok {
			return bytesKind
		}
		return recordKind
	case strings.ContainsAny(value.Raw, ".eENI"):
		return floatKind
	}
	if _, err := strconv.ParseInt(value.Raw, 10, 64); err != nil {
		return mixedKind
	}
	return integerKind
}

// bytesOf reads {"b64": "..."}.
func bytesOf(value gjson.Result) ([]byte, bool) {
	text := value.Get("b64")
	if text.Type != gjson.String || len(value.Map()) != 1 {
		return nil, false
	}
	decoded, err := base64.StdEncoding.DecodeString(text.Str)
	return decoded, err == nil
}

// learn widens k so that it holds value too.
func (k *valueKind) learn(value gjson.Result, depth int) {
	if value.Type == gjson.Null || k.is == mixedKind || k.datatype != 0 && value.Type != gjson.JSON {
		return
	}
	seen := kindOf(value)
	k.inexact = k.inexact || seen == integerKind && (value.Int() > exactInFloat || value.Int() < -exactInFloat)
	switch low, high := min(k.is, seen), max(k.is, seen); {
	case low == unknownKind, low == high, low == integerKind && high == floatKind && !k.inexact, low == stringKind && high == bytesKind:
		k.is = high
	default:
		k.is = mixedKind
	}
	switch {
	case depth > maxDepth:
		k.is = mixedKind
	case k.is == listKind:
		if k.element == nil {
			k.element = &valueKind{}
		}
		// The signature vouches for the numbers of a tensor, which spares a look at each.
		if k.element.datatype == 0 {
			value.ForEach(func(_, element gjson.Result) bool {
				k.element.learn(element, depth+1)
				return true
			})
		}
	case k.is == recordKind:
		k.learnMembers(value, depth)
	}
}

func (k *valueKind) learnMembers(value gjson.Result, depth int) {
	if k.members == nil {
		k.members = map[string]*valueKind{}
	}
	value.ForEach(func(key, member gjson.Result) bool {
		if k.members[key.Str] == nil {
			k.names, k.members[key.Str] = append(k.names, strings.Clone(key.Str)), &valueKind{}
		}
		k.members[key.Str].learn(member, depth+1)
		return len(k.names) <= maxMembers
	})
	if len(k.names) > maxMembers {
		*k = valueKind{is: mixedKind}
	}
}

// isRecord is false for objects without keys, since a Parquet group needs a field.
func (k *valueKind) isRecord() bool { return k.is == recordKind && len(k.names) > 0 }

func (k *valueKind) isSingle() bool { return k.datatype.IsFloat() && k.datatype != tensor.FP64 }

func (k *valueKind) node() parquet.Node {
	node := parquet.String()
	switch {
	case k.is == boolKind:
		node = parquet.Leaf(parquet.BooleanType)
	case k.is == integerKind && k.datatype == 0:
		node = parquet.Int(64)
	case k.is == integerKind && strings.HasPrefix(k.datatype.String(), "UINT"):
		node = parquet.Uint(8 * k.datatype.Size())
	case k.is == integerKind:
		node = parquet.Int(8 * k.datatype.Size())
	case k.is == floatKind && k.isSingle():
		node = parquet.Leaf(parquet.FloatType)
	case k.is == floatKind:
		node = parquet.Leaf(parquet.DoubleType)
	case k.is == bytesKind:
		node = parquet.Leaf(parquet.ByteArrayType)
	case k.is == listKind:
		node = parquet.List(k.element.node())
	case k.isRecord():
		group := orderedGroup{Group: parquet.Group{}}
		for _, name := range k.names {
			group.add(name, k.members[name].node())
		}
		node = group
	}
	return parquet.Optional(node)
}

func (k *valueKind) leaf(value gjson.Result) parquet.Value {
	switch {
	case k.is == boolKind:
		return parquet.BooleanValue(value.Bool())
	case k.is == integerKind && k.datatype == tensor.Uint64:
		return parquet.Int64Value(int64(value.Uint()))
	case k.is == integerKind && k.datatype != 0 && k.datatype != tensor.Int64:
		return parquet.Int32Value(int32(value.Int()))
	case k.is == integerKind:
		return parquet.Int64Value(value.Int())
	case k.is == floatKind && k.isSingle():
		number := table.Float(value, 32)
		if k.datatype != tensor.FP32 {
			number = float64(k.datatype.FromHalf(k.datatype.ToHalf(float32(number))))
		}
		return parquet.FloatValue(float32(number))
	case k.is == floatKind:
		return parquet.DoubleValue(table.Float(value, 64))
	case k.is == bytesKind && value.IsObject():
		decoded, _ := bytesOf(value)
		return parquet.ByteArrayValue(decoded)
	case k.is == stringKind || k.is == bytesKind:
		return parquet.ByteArrayValue([]byte(value.Str))
	default:
		return parquet.ByteArrayValue([]byte(table.RawJSON(value)))
	}
}

// shredded has the values of one row for each leaf of the schema.
type shredded [][]parquet.Value

// levels place a value in its row; the field type in package table explains them. lists counts the lists around it.
type levels struct{ repetition, definition, lists int }

// add adds a value whose first leaf is the given one, and returns the next leaf.
func (s shredded) add(leaf int, k *valueKind, value gjson.Result, at levels) int {
	present := value.Type != gjson.Null
	at.definition += boolToInt(present)
	switch {
	case k.is == listKind:
		next, inner := -1, levels{at.repetition, at.definition + 1, at.lists + 1}
		if present {
			value.ForEach(func(_, element gjson.Result) bool {
				next, inner.repetition = s.add(leaf, k.element, element, inner), inner.lists
				return true
			})
		}
		if next < 0 {
			next = s.add(leaf, k.element, gjson.Result{}, at)
		}
		return next
	case k.isRecord():
		members := value.Map()
		for _, name := range k.names {
			leaf = s.add(leaf, k.members[name], members[name], at)
		}
		return leaf
	}
	var stored parquet.Value
	if present {
		stored = k.leaf(value)
	}
	s[leaf] = append(s[leaf], stored.Level(at.repetition, at.definition, leaf))
	return leaf + 1
}
