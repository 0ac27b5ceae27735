package results

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const errorColumn = "error"

// Format turns rows into text. Its columns follow from the signature alone, so every run has the same.
type Format struct {
	// Typed means that the outputs are those of a typed model, whose JSON is written as the value that it is.
	Typed bool
	// delimiter is 0 for JSON Lines and Parquet.
	delimiter byte
	parquet   bool
	kept      []string
	outputs   []output
	infos     []tensor.Info
}

type output struct {
	name string
	// perRow means that dimension 0 is left out where it is 1.
	perRow bool
	// spread is the shape whose elements get a column each. It is nil if one cell holds the output.
	spread tensor.Shape
}

// CheckPath says why no format goes with the extension of path.
func CheckPath(path string) error {
	_, err := delimiterFor(path)
	return err
}

func delimiterFor(path string) (byte, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".csv":
		return ',', nil
	case ".tsv":
		return '\t', nil
	case ".jsonl", ".ndjson", ".parquet":
		return 0, nil
	default:
		return 0, fmt.Errorf("--out is %q; name a file that ends in .csv, .tsv, .jsonl or .parquet", path)
	}
}

// NewFormat lays out the kept columns, the outputs and the error. With whole, each output is one value with all its dimensions.
func NewFormat(path string, kept []string, infos []tensor.Info, whole bool) (*Format, error) {
	delimiter, err := delimiterFor(path)
	f := &Format{delimiter: delimiter, parquet: isParquet(path), infos: infos}
	taken := map[string]bool{errorColumn: true}
	for _, info := range infos {
		o := output{name: info.Name, perRow: !whole && len(info.Shape) > 0 && (info.Shape[0] == -1 || info.Shape[0] == 1)}
		shape := info.Shape
		if o.perRow {
			shape = shape[1:]
		}
		if delimiter != 0 && !whole && !info.AnyRank && shape.Validate() == nil && shape.Elements() > 0 && shape.Elements() <= maxSpread {
			o.spread = append(tensor.Shape{}, shape...)
		}
		for slices.ContainsFunc(o.columns(), func(name string) bool { return taken[name] }) {
			o.name = "output_" + o.name
		}
		for _, name := range o.columns() {
			taken[name] = true
		}
		f.outputs = append(f.outputs, o)
	}
	for _, name := range kept {
		for taken[name] {
			name = "input_" + name
		}
		f.kept, taken[name] = append(f.kept, name), true
	}
	return f, err
}

// AppendRow adds one row, with the outputs of its own request or else with failure.
func (f *Format) AppendRow(buf []byte, kept []table.Cell, outputs []tensor.Tensor, failure error) (_ []byte, failed bool) {
	var values []value
	if failure == nil {
		values, failure = f.values(outputs)
	}
	if f.parquet {
		return f.appendSpooled(buf, kept, values, failure), failure != nil
	}
	if f.delimiter != 0 {
		return f.appendDelimited(buf, kept, values, failure), failure != nil
	}
	return f.appendJSON(buf, kept, values, failure), failure != nil
}

// value is one output of one row. Its JSON is empty if the model left it out.
type value struct {
	tensor.Tensor
	json string
	// whole marks a typed value that is not numbers, which one cell holds.
	whole bool
}

func (f *Format) values(outputs []tensor.Tensor) ([]value, error) {
	values := make([]value, len(f.infos))
	for i, info := range f.infos {
		t, ok := tensor.Find(outputs, info.Name)
		if !ok {
			continue
		}
		if f.Typed && t.Datatype == tensor.Bytes && len(t.Shape) == 1 && t.Rows() == 1 {
			cell := t.Cells()[0]
			if cell.Kind == tensor.CellAbsent {
				continue
			}
			if cell.Kind != tensor.CellNumbers {
				values[i] = value{json: string(codec.AppendValue(nil, info, cell)), whole: true}
				continue
			}
			t = tensor.FromCells(t.Name, []tensor.Cell{cell})
		}
		if f.outputs[i].perRow && len(t.Shape) > 0 && t.Shape[0] == 1 {
			t.Shape = t.Shape[1:]
		}
		answer, err := codec.EncodeAnswer(nil, codec.Call{OutputInfos: f.infos}, "", 0, []tensor.Tensor{t})
		if err != nil {
			return nil, err
		}
		gjson.GetBytes(answer.Body, "outputs").ForEach(func(_, only gjson.Result) bool {
			values[i] = value{Tensor: t, json: only.Raw}
			return false
		})
	}
	return values, nil
}

func (f *Format) appendJSON(buf []byte, kept []table.Cell, values []value, failure error) []byte {
	buf = append(buf, '{')
	start := len(buf)
	member := func(name string) []byte {
		if len(buf) > start {
			buf = append(buf, ',')
		}
		return append(AppendString(buf, name), ':')
	}
	for i, cell := range kept {
		buf = member(f.kept[i])
		switch {
		case cell.Kind == table.Absent || cell.Kind == table.Null:
			buf = append(buf, "null"...)
		case cell.Kind == table.JSON && json.Valid([]byte(cell.Text)):
			buf = append(buf, strings.ToValidUTF8(cell.Text, "\ufffd")...)
		default:
			buf = AppendString(buf, cell.Text)
		}
	}
	for i, v := range values {
		if v.json != "" {
			buf = append(member(f.outputs[i].name), v.json...)
		}
	}
	if failure != nil {
		buf = AppendString(member(errorColumn), failure.Error())
	}
	return append(buf, '}', '\n')
}

// AppendString adds text as a JSON string, replacing what is not UTF-8.
func AppendString(buf []byte, text string) []byte {
	buf, _ = jsontext.AppendQuote(buf, text) // Its only error is that it replaced something.
	return buf
}
