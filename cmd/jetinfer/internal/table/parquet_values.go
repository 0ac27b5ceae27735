package table

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"
)

// maxScale is far above the digits that any writer gives a decimal, and keeps a damaged one from taking all memory.
const maxScale = 1000

// field is a node of a Parquet schema. The library turns nested rows only into Go types that are known
// beforehand, so they are put together here, as the JSON that a request would have.
//
// Parquet stores only the leaves. Each of their values has a definition level, which counts the optional and repeated
// fields on its path that are present, and a repetition level, which says in which of the repeated ones it starts an element.
type field struct {
	format.SchemaElement
	children []*field
	// Its leaves are numbered from first to before end.
	first, end             int
	optional, repeated     bool
	definition, repetition int
}

// readField takes one field from the schema, which lists them depth first.
func readField(schema []format.SchemaElement, parent *field, leaf int) (f *field, rest []format.SchemaElement) {
	f, rest = &field{SchemaElement: schema[0], first: leaf, end: leaf}, schema[1:]
	if parent != nil {
		f.optional, f.repeated = f.RepetitionType.V == format.Optional, f.RepetitionType.V == format.Repeated
		f.definition, f.repetition = parent.definition+boolToInt(f.optional || f.repeated), parent.repetition+boolToInt(f.repeated)
	}
	if f.NumChildren.V == 0 && f.Type.Valid {
		f.end++
	}
	for range f.NumChildren.V {
		var child *field
		child, rest = readField(rest, f, f.end)
		f.children, f.end = append(f.children, child), child.end
	}
	return f, rest
}

// is reports whether an older writer has given the field one of these types.
func (f *field) is(types ...deprecated.ConvertedType) bool {
	for _, converted := range types {
		if f.ConvertedType.Valid && f.ConvertedType.V == converted {
			return true
		}
	}
	return false
}

// leafValues has, for each leaf, the values of a row that have not been used.
type leafValues [][]parquet.Value

func (l leafValues) cell(f *field) Cell {
	text := string(l.appendField(nil, f, l.appendValue))
	return jsonCell(ParseJSON(text))
}

// appendField adds null, a value or a list of them, as the field's repetition has it.
func (l leafValues) appendField(out []byte, f *field, appendOne func([]byte, *field) []byte) []byte {
	if f.first == f.end || l[f.first][0].DefinitionLevel() < f.definition {
		for leaf := f.first; leaf < f.end; leaf++ {
			l[leaf] = l[leaf][1:]
		}
		if f.repeated {
			return append(out, "[]"...)
		}
		return append(out, "null"...)
	}
	if !f.repeated {
		return appendOne(out, f)
	}
	out = appendOne(append(out, '['), f)
	for len(l[f.first]) > 0 && l[f.first][0].RepetitionLevel() == f.repetition {
		out = appendOne(append(out, ','), f)
	}
	return append(out, ']')
}

func (l leafValues) appendValue(out []byte, f *field) []byte {
	if len(f.children) == 0 {
		value := l[f.first][0]
		l[f.first] = l[f.first][1:]
		return f.appendLeaf(out, value)
	}
	_, isList := f.LogicalType.Value.(*format.ListType)
	_, isMap := f.LogicalType.Value.(*format.MapType)
	switch inner := f.children[0]; {
	case !inner.repeated || len(f.children) > 1:
	case (isMap || f.is(deprecated.Map, deprecated.MapKeyValue)) && len(inner.children) == 2:
		start := len(out)
		out = l.appendField(out, inner, l.appendEntry)
		out[start], out[len(out)-1] = '{', '}'
		return out
	case isList || f.is(deprecated.List):
		// The repeated field wraps the element, except in the layouts of older writers, where it is the element.
		if len(inner.children) != 1 || inner.Name == "array" || inner.Name == f.Name+"_tuple" {
			return l.appendField(out, inner, l.appendValue)
		}
		return l.appendField(out, inner, func(out []byte, _ *field) []byte { return l.appendField(out, inner.children[0], l.appendValue) })
	}
	out = append(out, '{')
	for _, child := range f.children {
		out = append(l.appendField(append(appendQuoted(out, child.Name), ':'), child, l.appendValue), ',')
	}
	return append(out[:len(out)-1], '}')
}

func (l leafValues) appendEntry(out []byte, entry *field) []byte {
	out = append(appendQuoted(out, l.cell(entry.children[0]).Text), ':')
	return l.appendField(out, entry.children[1], l.appendValue)
}

func appendQuoted(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // Its only error is that it replaced what is not UTF-8.
	return out
}

// appendLeaf writes times as in ISO 8601, and bytes that are not text as {"b64": ...}.
func (f *field) appendLeaf(out []byte, v parquet.Value) []byte {
	if text, ok := f.timeOf(v); ok {
		return appendQuoted(out, text)
	}
	unsigned := f.is(deprecated.Uint8, deprecated.Uint16, deprecated.Uint32, deprecated.Uint64)
	switch logical := f.LogicalType.Value.(type) {
	case *format.DecimalType:
		return appendDecimal(out, v, logical.Scale)
	case *format.Float16Type:
		return appendFloat(out, float64(float16.Frombits(binary.LittleEndian.Uint16(v.ByteArray())).Float32()))
	case *format.UUIDType:
		b := v.ByteArray()
		return fmt.Appendf(out, `"%x-%x-%x-%x-%x"`, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case *format.IntType:
		unsigned = !logical.IsSigned
	}
	switch kind := v.Kind(); {
	case f.is(deprecated.Decimal):
		return appendDecimal(out, v, f.Scale.V)
	case kind == parquet.Boolean:
		return strconv.AppendBool(out, v.Boolean())
	case kind == parquet.Int32 && unsigned:
		return strconv.AppendUint(out, uint64(v.Uint32()), 10)
	case kind == parquet.Int64 && unsigned:
		return strconv.AppendUint(out, v.Uint64(), 10)
	case kind == parquet.Int32, kind == parquet.Int64:
		return strconv.AppendInt(out, signed(v), 10)
	case kind == parquet.Float:
		// Its own shortest digits would be another number to a model that takes FP64.
		return appendFloat(out, float64(v.Float()))
	case kind == parquet.Double:
		return appendFloat(out, v.Double())
	case utf8.Valid(v.ByteArray()):
		return appendQuoted(out, string(v.ByteArray()))
	default:
		return append(base64.StdEncoding.AppendEncode(append(out, `{"b64":"`...), v.ByteArray()), `"}`...)
	}
}

func signed(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func (f *field) timeOf(v parquet.Value) (text string, ok bool) {
	const local, clock, day, julianEpoch = "2006-01-02T15:04:05.999999999", "15:04:05.999999999", 24 * 60 * 60, 2440588
	var unit format.TimeUnit
	layout := time.RFC3339Nano
	_, isDate := f.LogicalType.Value.(*format.DateType)
	switch logical := f.LogicalType.Value.(type) {
	case *format.TimestampType:
		unit = logical.Unit
		if !logical.IsAdjustedToUTC {
			layout = local
		}
	case *format.TimeType:
		unit, layout = logical.Unit, clock
	}
	if f.is(deprecated.TimeMillis, deprecated.TimeMicros) {
		layout = clock
	}
	_, millis := unit.Value.(*format.MilliSeconds)
	_, micros := unit.Value.(*format.MicroSeconds)
	var at time.Time
	switch {
	case v.Kind() == parquet.Int96: // Spark's timestamps: the nanoseconds of a day, and the Julian day.
		parts := v.Int96()
		at, layout = time.Unix((int64(parts[2])-julianEpoch)*day, int64(parts[1])<<32|int64(parts[0])), local
	case isDate || f.is(deprecated.Date):
		at, layout = time.Unix(signed(v)*day, 0), time.DateOnly
	case millis || f.is(deprecated.TimestampMillis, deprecated.TimeMillis):
		at = time.UnixMilli(signed(v))
	case micros || f.is(deprecated.TimestampMicros, deprecated.TimeMicros):
		at = time.UnixMicro(signed(v))
	case unit.Value != nil:
		at = time.Unix(0, signed(v))
	default:
		return "", false
	}
	return at.UTC().Format(layout), true
}

func appendFloat(out []byte, value float64) []byte {
	switch size := math.Abs(value); {
	case math.IsInf(value, 1):
		return append(out, "Infinity"...)
	case math.IsInf(value, -1):
		return append(out, "-Infinity"...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(out, value, 'e', -1, 64)
	default:
		return strconv.AppendFloat(out, value, 'f', -1, 64)
	}
}

func appendDecimal(out []byte, v parquet.Value, scale int32) []byte {
	number := new(big.Int)
	if kind := v.Kind(); kind == parquet.Int32 || kind == parquet.Int64 {
		number.SetInt64(signed(v))
	} else if bytes := v.ByteArray(); len(bytes) > 0 {
		number.SetBytes(bytes)
		if bytes[0] >= 0x80 { // It is in two's complement.
			number.Sub(number, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bytes))))
		}
	}
	digits := int(min(max(scale, 0), maxScale))
	divisor, _ := new(big.Int).SetString("1"+strings.Repeat("0", digits), 10)
	return append(out, new(big.Rat).SetFrac(number, divisor).FloatString(digits)...)
}
