package bulk

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/results"
	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// typedInputs reads a row as one call of a typed model. Its cells mean what the fields of a form would.
func (m *mapping) typedInputs(cells []table.Cell) ([]tensor.Tensor, error) {
	var fields []codec.Field
	for i, info := range m.version.Inputs {
		for _, column := range m.columns[i] {
			field, given, err := m.field(i, cells[column])
			if err == nil && !given && len(m.columns[i]) > 1 {
				err = fmt.Errorf("it is empty, but is one of the values of input %q", info.Name)
			}
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", m.table.Columns[column], err)
			}
			if given {
				fields = append(fields, field)
			}
		}
	}
	call, err := codec.DecodeFields(m.version, fields)
	if err == nil && !call.Single {
		err = fmt.Errorf("the row holds a list where %v takes one value", m.version)
	}
	return call.Inputs, err
}

func (m *mapping) field(input int, cell table.Cell) (field codec.Field, given bool, err error) {
	info, typed := m.version.Inputs[input], m.version.Typed
	schema := typed.Inputs.Properties[input].Schema
	field = codec.Field{Name: info.Name, Content: []byte(cell.Text)}
	text, isText := strings.TrimSpace(cell.Text), info.Datatype == tensor.Bytes && info.ContentType != spec.ContentJSON
	null := cell.Kind == table.Null
	empty := null || cell.Kind == table.Absent || cell.Kind == table.Text && (cell.Text == "" || text == "" && !isText)
	switch {
	case cell.Kind == table.Path:
		field.Filename = filepath.Base(cell.Text)
		field.Content, err = table.ReadFile(cell.Text, ingress.DefaultMaxRequestSize)
		if err == nil && codec.IsText(&info, false) {
			field.Content, err = table.PlainText(field.Content, m.encoding)
		}
	case empty && !null && !typed.Table && !slices.Contains(typed.Inputs.Required, info.Name):
		return field, false, nil
	case empty && (null || typed.Table || schema.Nullable()):
		field.Content, field.JSON = []byte("null"), true
	case empty:
		return field, cell.Kind == table.Text && isText, nil
	case cell.Kind == table.JSON:
		field.JSON = !isText || text[0] == '[' || text[0] == '{'
	case schema.NotNull().Format == spec.FormatBinary:
		// A cell holds a file as JSON does. It is never a path, and never the content itself.
		field.JSON = true
		if text[:min(len(text), 1)] != "{" {
			field.Content = results.AppendString(nil, text)
		}
	case isText || info.Datatype == tensor.Bytes || text[0] == '[':
	case info.Datatype == tensor.Bool, typed.Table && (strings.EqualFold(text, "true") || strings.EqualFold(text, "false")):
		field.Content, err = appendBool(nil, text)
	default:
		text, err = m.number(text, info.Datatype)
		field.Content = []byte(text)
	}
	return field, true, err
}
