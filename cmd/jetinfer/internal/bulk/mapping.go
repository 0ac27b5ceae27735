package bulk

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// mapping says which columns fill which inputs, and which are carried to the output.
type mapping struct {
	table   *table.Table
	version *spec.Version
	// columns has an entry for each input of the signature, which is empty for one that is left out.
	columns  [][]int
	kept     []int
	decimal  table.Decimal
	encoding charset.Encoding
}

// parseInputs gives the COLUMNS of each --input NAME=COLUMNS, in the order of the signature.
func parseInputs(v *spec.Version, flags []string) ([]string, error) {
	names := tensor.NameList(v.Inputs)
	lists := make([]string, len(names))
	for _, flag := range flags {
		name, list, _ := strings.Cut(flag, "=")
		switch places := match(names, name); {
		case list == "":
			return nil, fmt.Errorf("--input is %q; use NAME=COLUMNS, as in x=width,height or x=2..5", flag)
		case len(places) != 1:
			return nil, fmt.Errorf("--input: %v has no input %q; %s", v, name, suggest.Hint(name, names))
		case lists[places[0]] != "":
			return nil, fmt.Errorf("--input gives %q twice; list its columns with commas", name)
		default:
			lists[places[0]] = list
		}
	}
	return lists, nil
}

// wantedNames are those that a header may be known by.
func wantedNames(v *spec.Version, lists, keep []string) (names []string) {
	for i, list := range lists {
		if list == "" {
			names = append(names, v.Inputs[i].Name)
		}
	}
	for _, list := range slices.Concat(lists, keep) {
		names = append(names, mentioned(list)...)
	}
	return names
}

func newMapping(ctx context.Context, t *table.Table, v *spec.Version, lists, keep []string) (m *mapping, err error) {
	m = &mapping{table: t, version: v, columns: make([][]int, len(v.Inputs))}
	if err := m.keep(keep); err != nil {
		return nil, fmt.Errorf("--keep: %w", err)
	}
	for i, info := range v.Inputs {
		if lists[i] != "" {
			m.columns[i], err = selectColumns(t, lists[i])
			if err != nil {
				return nil, fmt.Errorf("--input %s: %w", info.Name, err)
			}
		} else if !t.Headless && !t.Folder {
			m.columns[i], err = m.byName(ctx, info)
			if err != nil {
				return nil, err
			}
		}
	}
	if err := m.fillRest(); err != nil {
		return nil, err
	}
	for i, info := range v.Inputs {
		if err := m.check(info, m.columns[i]); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *mapping) keep(lists []string) error {
	if m.table.Folder {
		m.kept = []int{table.FileColumn}
	}
	for _, list := range lists {
		columns, err := selectColumns(m.table, list)
		if err != nil {
			return err
		}
		for _, column := range columns {
			if m.table.Folder && column == table.ContentColumn {
				return fmt.Errorf("a folder's files are carried by their names alone, not as %q", list)
			} else if !slices.Contains(m.kept, column) {
				m.kept = append(m.kept, column)
			}
		}
	}
	return nil
}

// lacksArrays reports whether a column starts with single numbers, for an input that needs several. So is x among x, y and z.
func (m *mapping) lacksArrays(ctx context.Context, info tensor.Info, column int) bool {
	const sampleRows = 100
	if _, fits := shapeOf(m.version, info, 1); fits || info.Datatype == tensor.Bytes || len(m.table.Columns) < rowSize(info) {
		return false
	}
	seen := 0
	for row, err := range m.table.Rows(ctx) {
		if err != nil || strings.HasPrefix(row.Cells[column].Text, "[") {
			return false
		}
		seen++
		if seen == sampleRows {
			break
		}
	}
	return seen > 0
}

func (m *mapping) byName(ctx context.Context, info tensor.Info) ([]int, error) {
	column, err := findNamed(m.table, info.Name)
	if err != nil || column >= 0 && !m.lacksArrays(ctx, info, column) {
		return []int{column}, err
	}
	if columns := numbered(m.table, info.Name, m.free()); len(columns) > 1 && len(columns) == rowSize(info) {
		return columns, nil
	}
	return nil, nil
}

// free lists the columns that have a name and no use yet.
func (m *mapping) free() (columns []int) {
	used := make([]bool, len(m.table.Columns))
	for _, column := range append(slices.Concat(m.columns...), m.kept...) {
		used[column] = true
	}
	for column, name := range m.table.Columns {
		if name != "" && !used[column] {
			columns = append(columns, column)
		}
	}
	return columns
}

// fillRest gives the free columns to a model's one required input, where that cannot be meant otherwise.
func (m *mapping) fillRest() error {
	inputs := m.version.Inputs
	var required, unfilled []int
	for i, info := range inputs {
		if !info.Optional || len(inputs) == 1 || m.version.Typed != nil && slices.Contains(m.version.Typed.Inputs.Required, info.Name) {
			required = append(required, i)
			if m.columns[i] == nil {
				unfilled = append(unfilled, i)
			}
		}
	}
	if len(unfilled) == 0 && len(slices.Concat(m.columns...)) == 0 {
		return fmt.Errorf("no column matches an input of %v; name them with --input NAME=COLUMNS", m.version)
	} else if len(unfilled) == 0 {
		return nil
	}
	info, free := inputs[unfilled[0]], m.free()
	// The first line of a list of texts must not be taken for a header, so a named column of text needs its name.
	suits := info.Datatype != tensor.Bytes || m.table.Headless && len(free) == 1 || m.table.Folder
	suits = suits && (m.version.Typed == nil || !m.version.Typed.Table || m.table.Headless)
	if len(required) == 1 && len(free) > 0 && suits {
		m.columns[unfilled[0]] = free
		return nil
	}
	advice := fmt.Sprintf("name its columns with --input %s=COLUMNS", info.Name)
	if nearest, ok := suggest.Nearest(info.Name, m.table.Columns); ok {
		advice = fmt.Sprintf("did you mean --input %q?", info.Name+"="+nearest)
	} else if len(m.table.Columns) == 1 && !m.table.Headless {
		advice += ", or add --no-header if the first line is a row"
	}
	all := make([]int, len(m.table.Columns))
	for i := range all {
		all[i] = i
	}
	return fmt.Errorf("no column is named after input %q of %v (the columns are %s); %s", info.Name, m.version, describe(m.table, all), advice)
}

func (m *mapping) check(info tensor.Info, columns []int) error {
	if m.table.Folder && len(columns) > 0 && info.Datatype != tensor.Bytes {
		return fmt.Errorf("the files of a folder fill a BYTES input, but input %q of %v is %v", info.Name, m.version, info.Datatype)
	}
	// One column may hold arrays.
	if _, fits := shapeOf(m.version, info, len(columns)); len(columns) > 1 && !fits {
		return fmt.Errorf("input %q of %v has shape %v, which %d columns do not fill (%s); leave some out with --keep COLUMNS, or choose with --input %s=COLUMNS",
			info.Name, m.version, info.Shape, len(columns), describe(m.table, columns), info.Name)
	}
	return nil
}

// rowSize is how many elements one row of an input has, or 0 if that varies.
func rowSize(info tensor.Info) int {
	shape := info.Shape
	if len(shape) > 1 && shape[0] == -1 {
		shape = shape[1:]
	}
	if shape.Validate() != nil {
		return 0
	}
	return shape.Elements()
}

// shapeOf arranges a flat list of values as one row of an input.
func shapeOf(v *spec.Version, info tensor.Info, values int) (tensor.Shape, bool) {
	if info.AnyRank {
		return tensor.Shape{1, values}, true
	}
	shape := slices.Clone(info.Shape)
	if len(shape) > 0 && shape[0] == -1 && (len(shape) > 1 || v.Typed != nil || v.Batch != nil && !v.Batch.Probe) {
		shape[0] = 1
	}
	if open := slices.Index(shape, -1); open >= 0 {
		shape[open] = 1
		if shape.Validate() != nil || shape.Elements() == 0 {
			return nil, false
		}
		shape[open] = values / shape.Elements()
	}
	return shape, shape.Elements() == values
}

// numeric lists the columns that are read as numbers.
func (m *mapping) numeric() (columns []int) {
	for i, info := range m.version.Inputs {
		if info.Datatype.IsFloat() || info.Datatype.IsInteger() {
			columns = append(columns, m.columns[i]...)
		}
	}
	return columns
}

// keptNames are spelled as the lists of --keep spell them, so that the file's letter case does not show in the output.
func (m *mapping) keptNames(lists []string) (names []string) {
	typed := mentioned(strings.Join(lists, ","))
	for _, column := range m.kept {
		name := columnName(m.table, column)
		if places := match(typed, name); places != nil {
			name = strings.TrimSpace(typed[places[0]])
		}
		names = append(names, name)
	}
	return names
}

// String tells the user which columns were chosen.
func (m *mapping) String() string {
	var parts []string
	for i, info := range m.version.Inputs {
		if len(m.columns[i]) > 0 {
			parts = append(parts, info.Name+" = "+describe(m.table, m.columns[i]))
		}
	}
	return strings.Join(parts, "; ")
}
