package results

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
)

// maxSpread keeps an output well within the 16,384 columns of a spreadsheet.
const maxSpread = 4096

var (
	negativeNumber = regexp.MustCompile(`^-[.,]?\d[\d.,]*([eE][-+]?\d+)?$`)
	// laterCell matches what a spreadsheet that expects semicolons cuts off. To it, quotes after a comma mean nothing.
	laterCell = regexp.MustCompile(`[;\r\n][^;\r\n]+`)
)

// columns are y for one element, and y_0, y_1 or y_0_0, y_0_1 for more.
func (o output) columns() []string {
	names := []string{o.name}
	if o.spread.Elements() == 1 {
		return names
	}
	for _, size := range o.spread {
		var longer []string
		for _, name := range names {
			for i := range size {
				longer = append(longer, name+"_"+strconv.Itoa(i))
			}
		}
		names = longer
	}
	return names
}

// Header is the first line, which JSON Lines do not have.
func (f *Format) Header() (buf []byte) {
	if f.delimiter == 0 {
		return nil
	}
	for _, name := range f.kept {
		buf = f.appendCell(buf, name)
	}
	for _, o := range f.outputs {
		for _, name := range o.columns() {
			buf = f.appendCell(buf, name)
		}
	}
	return append(buf, errorColumn+"\n"...)
}

func (f *Format) appendDelimited(buf []byte, kept []table.Cell, values []value, failure error) []byte {
	for _, cell := range kept {
		buf = f.appendCell(buf, cell.Text)
	}
	for i, o := range f.outputs {
		if failure == nil && values[i].json != "" && (!values[i].whole || values[i].json != "null") {
			buf = f.appendOutput(buf, o, values[i])
			continue
		}
		for range o.spread.Elements() {
			buf = append(buf, f.delimiter)
		}
	}
	if failure != nil {
		buf = f.appendText(buf, failure.Error())
	}
	return append(buf, '\n')
}

func (f *Format) appendOutput(buf []byte, o output, v value) []byte {
	if o.spread == nil && len(v.Shape) > 0 || v.whole && v.json[0] != '"' {
		return f.appendCell(buf, v.json)
	}
	elements := appendElements(make([]gjson.Result, 0, v.Shape.Elements()), gjson.Parse(v.json))
	width := o.spread.Elements()
	if len(v.Shape) > len(o.spread) {
		// The model gave this row several results, or none. Each column lists its part of them.
		for column := range width {
			var list []string
			for i := column; i < len(elements); i += width {
				list = append(list, elements[i].Raw)
			}
			buf = f.appendCell(buf, "["+strings.Join(list, ",")+"]")
		}
		return buf
	}
	var floats []float64
	for i, element := range elements {
		switch element.Type {
		case gjson.String:
			buf = f.appendCell(buf, element.Str)
		case gjson.Null:
			if floats == nil {
				floats = v.Float64s()
			}
			buf = f.appendCell(buf, nonFinite(floats[i]))
		case gjson.Number:
			buf = append(append(buf, element.Raw...), f.delimiter)
		default:
			buf = f.appendCell(buf, element.Raw)
		}
	}
	return buf
}

func appendElements(elements []gjson.Result, nested gjson.Result) []gjson.Result {
	if !nested.IsArray() {
		return append(elements, nested)
	}
	nested.ForEach(func(_, inner gjson.Result) bool {
		elements = appendElements(elements, inner)
		return true
	})
	return elements
}

func nonFinite(value float64) string {
	switch {
	case math.IsNaN(value):
		return "NaN"
	case value > 0:
		return "Infinity"
	default:
		return "-Infinity"
	}
}

func (f *Format) appendCell(buf []byte, text string) []byte {
	return append(f.appendText(buf, text), f.delimiter)
}

// appendText puts an apostrophe before what a spreadsheet would compute. It quotes
// all delimiters, since a spreadsheet picks its own by the user's language.
func (f *Format) appendText(buf []byte, text string) []byte {
	text = strings.ToValidUTF8(text, "\ufffd")
	if isFormula(text) {
		text = "'" + text
	}
	if f.delimiter == ',' {
		text = laterCell.ReplaceAllStringFunc(text, func(cell string) string {
			if isFormula(strings.TrimLeft(cell[1:], `" `)) {
				return cell[:1] + "'" + cell[1:]
			}
			return cell
		})
	}
	if !strings.ContainsAny(text, ",;\t\"\r\n") {
		return append(buf, text...)
	}
	return append(append(append(buf, '"'), strings.ReplaceAll(text, `"`, `""`)...), '"')
}

func isFormula(text string) bool {
	if strings.HasPrefix(text, "\t") || strings.HasPrefix(text, "\r") {
		return true
	}
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }))
	return strings.ContainsRune("=+-@＝＋－＠", first) && !negativeNumber.MatchString(text)
}
