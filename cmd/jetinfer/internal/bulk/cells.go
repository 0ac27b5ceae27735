package bulk

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/results"
	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// shortenedFrom is the exponent from which a spreadsheet shows, and saves, a whole number without its last digits.
const shortenedFrom = 11

var shortened = regexp.MustCompile(`\.(\d+)[eE]\+(\d+)$`)

// row is one row on its way through the model.
type row struct {
	line    int
	kept    []table.Cell
	inputs  []tensor.Tensor
	outputs []tensor.Tensor
	err     error
}

func (r *row) size() int {
	size := rowOverhead + tensor.DataSize(r.inputs)
	for _, cell := range r.kept {
		size += len(cell.Text)
	}
	return size
}

// read turns the cells of a row into a request that suits the signature, or else into the row's error.
func (m *mapping) read(source table.Row) *row {
	r := &row{line: source.Line, err: source.Err}
	for _, column := range m.kept {
		cell := source.Cells[column]
		cell.Text = strings.Clone(cell.Text) // Otherwise it holds on to its whole line.
		r.kept = append(r.kept, cell)
	}
	var request infer.Request
	typed := m.version.Typed != nil
	if typed && r.err == nil {
		request.Inputs, r.err = m.typedInputs(source.Cells)
	}
	for i := 0; !typed && i < len(m.columns) && r.err == nil; i++ {
		info, columns := m.version.Inputs[i], m.columns[i]
		if !info.Optional || slices.ContainsFunc(columns, func(column int) bool { return source.Cells[column].Text != "" }) {
			var input tensor.Tensor
			input, r.err = m.input(info, columns, source.Cells)
			request.Inputs = append(request.Inputs, input)
		}
	}
	if r.err == nil {
		r.err = m.version.CheckRequest(&request)
	}
	if r.err == nil {
		r.inputs = request.Inputs
	}
	return r
}

// input spells the cells as a JSON body, so that they mean just what they would over HTTP.
func (m *mapping) input(info tensor.Info, columns []int, cells []table.Cell) (none tensor.Tensor, err error) {
	if cell := cells[columns[0]]; cell.Kind == table.Path && len(columns) == 1 {
		content, err := table.ReadFile(cell.Text, ingress.DefaultMaxRequestSize)
		if err == nil && codec.IsText(&info, strings.EqualFold(filepath.Ext(cell.Text), ".txt")) {
			content, err = table.PlainText(content, m.encoding)
		}
		return tensor.NewBytes(info.Name, slices.Repeat(tensor.Shape{1}, len(info.Shape)), [][]byte{content}), err
	}
	body := append(results.AppendString([]byte{'{'}, info.Name), ':')
	if len(columns) > 1 {
		body = append(body, '[')
	}
	for _, column := range columns {
		body, err = m.appendValue(body, info, cells[column])
		if err != nil {
			return none, fmt.Errorf("column %q: %w", m.table.Columns[column], err)
		}
		body = append(body, ',')
	}
	body = body[:len(body)-1]
	if len(columns) > 1 {
		body = append(body, ']')
	}
	decoded, err := codec.DecodePredict(m.version, "application/json", append(body, '}'))
	if err != nil {
		return none, err
	}
	input := decoded.Inputs[0]
	if flat := len(input.Shape) == 1 || len(columns) > 1 && input.Shape.Elements() == len(columns); flat && (len(columns) > 1 || info.Check(input) != nil) {
		if shape, fits := shapeOf(m.version, info, input.Shape.Elements()); fits {
			input.Shape = shape
		}
	}
	return input, nil
}

func (m *mapping) appendValue(body []byte, info tensor.Info, cell table.Cell) ([]byte, error) {
	text := strings.TrimSpace(cell.Text)
	switch isText := info.Datatype == tensor.Bytes; {
	case cell.Kind == table.Absent || cell.Kind == table.Null:
		return nil, errors.New("it is missing or null")
	case cell.Kind == table.Path:
		return nil, errors.New("a file must fill an input alone")
	case !utf8.ValidString(cell.Text):
		return nil, errors.New("the file's name is not UTF-8") // All other cells were checked with their lines.
	case cell.Kind == table.JSON && (!isText || text[0] == '[' || text[0] == '{'):
		return append(body, text...), nil
	case isText && (rowSize(info) <= 1 || !strings.HasPrefix(text, `["`) || table.CheckJSON(text) != nil):
		return results.AppendString(body, cell.Text), nil
	case text == "":
		return nil, errors.New("it is empty")
	case text[0] == '[':
		return append(body, text...), table.CheckJSON(text)
	case info.Datatype == tensor.Bool:
		return appendBool(body, text)
	default:
		number, err := m.number(text, info.Datatype)
		return append(body, number...), err
	}
}

func appendBool(body []byte, text string) ([]byte, error) {
	switch strings.ToLower(text) {
	case "true", "1", "1.0", "yes":
		return append(body, "true"...), nil
	case "false", "0", "0.0", "no":
		return append(body, "false"...), nil
	default:
		return nil, fmt.Errorf("%.60q is not true or false", text)
	}
}

func (m *mapping) number(text string, datatype tensor.Datatype) (string, error) {
	if number, ok := m.decimal.Number(text); ok {
		if datatype.IsInteger() && hasLostDigits(number) {
			return "", fmt.Errorf("%.60q has lost its last digits, as a spreadsheet saves a long number; format the column as text", text)
		}
		return number, nil
	}
	switch strings.ToLower(strings.TrimPrefix(text, "+")) {
	case "nan":
		return "NaN", nil
	case "inf", "infinity":
		return "Infinity", nil
	case "-inf", "-infinity":
		return "-Infinity", nil
	}
	if _, ok := m.decimal.Other().Number(text); ok {
		return "", fmt.Errorf("%.60q is not a number with a decimal %v, which this file is read with (--decimal)", text, m.decimal)
	}
	return "", fmt.Errorf("%.60q is not a number", text)
}

func hasLostDigits(number string) bool {
	if !strings.Contains(number, "+") {
		return false
	}
	parts := shortened.FindStringSubmatch(number)
	if parts == nil {
		return false
	}
	exponent, _ := strconv.Atoi(parts[2]) // One that is too large gives the largest int.
	return exponent >= shortenedFrom && exponent > len(parts[1])
}
