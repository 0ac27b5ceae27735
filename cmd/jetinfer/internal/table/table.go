// Package table reads rows from a CSV, JSON or Parquet file, as people save them, or from a folder of files.
package table

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

// Options settle what a file leaves open. The zero value takes it for UTF-8, and finds the rest out from it.
type Options struct {
	Encoding charset.Encoding
	// Delimiter is one character, "tab" or "none".
	Delimiter string
	// HeaderLine counts from 1.
	HeaderLine int
	NoHeader   bool
	// KeepSpaces leaves the spaces around unquoted values, as pandas does, unless the header has such spaces too.
	KeepSpaces bool
	// Names are the columns that the caller looks for. They tell the header from a title above it.
	Names []string
	// Exclude names files that are no rows of a folder.
	Exclude []string
}

// Kind says what the text of a cell is.
type Kind uint8

// The kinds of cell.
const (
	// Absent is a key that a JSON record lacks.
	Absent Kind = iota
	Text
	// JSON is a number, a boolean, an array or an object, as it was written.
	JSON
	// Path names the file that has the value.
	Path
	// Null is JSON's null. Like Absent, it has no text.
	Null
)

// Cell is one value of a row.
type Cell struct {
	Kind Kind
	Text string
}

// Row has one cell for each column, even if it is damaged.
type Row struct {
	// Line is where the row starts, its number from 1 in a JSON array or a Parquet file, and 0 in a folder.
	Line  int
	Cells []Cell
	// Err says why the cells cannot be trusted.
	Err error
	// empty means that no cell of a delimited row holds anything.
	empty bool
}

// Table is an input whose layout is known. It holds no file open.
type Table struct {
	Path string
	// Columns are the names in the header, or numbers from 1 if there is none. A name may be empty.
	Columns []string
	// Headless means that the file names no columns.
	Headless bool
	// Folder means that the columns are FileColumn and ContentColumn.
	Folder bool
	// Parquet means that the columns are the top fields of a Parquet file, in their order.
	Parquet bool
	// Digest changes with the input, and Layout with the way that it is read.
	Digest, Layout string
	// Notes tell the user what was assumed.
	Notes []string

	delimiter string
	// unit is what Row.Line counts.
	unit   string
	opened os.FileInfo
	// each calls yield for every row, until that returns false.
	each func(ctx context.Context, yield func(Row) bool) error
}

// Open works out how to read a file or folder, which takes one pass over it.
func Open(ctx context.Context, path string, options Options) (*Table, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	t := &Table{Path: path, opened: info, unit: "line"}
	switch {
	case info.IsDir():
		err = t.openFolder(ctx, options.Exclude)
	case info.Mode().IsRegular() && isParquet(path):
		err = t.openParquet()
	case info.Mode().IsRegular():
		err = t.openFile(ctx, options)
	default:
		return nil, fmt.Errorf("%s is a pipe or a device, but a job reads its input more than once; save it as a file", path)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func (t *Table) openFile(ctx context.Context, options Options) error {
	text, err := t.inspect(ctx, options.Encoding)
	if err != nil {
		return err
	}
	first, err := text.firstLine()
	if err != nil {
		return err
	}
	isArray, err := text.isArray()
	if err != nil {
		return err
	}
	switch extension := strings.ToLower(filepath.Ext(t.Path)); {
	case isArray:
		t.unit = "record"
		return t.openJSON(ctx, text.elements, options.Names)
	case first == "{":
		return errors.New("it is one JSON object; a file holds an array of records, or one record on each line, which `jq -c '.KEY[]'` takes from an object")
	case extension == ".jsonl", extension == ".ndjson", extension == ".json",
		strings.HasPrefix(first, `{"`), strings.HasPrefix(first, "[") && CheckJSON(first) == nil:
		return t.openJSON(ctx, text.values, options.Names)
	default:
		return t.openDelimited(text, first, options)
	}
}

// Rows goes through the rows, including empty ones that have data after them. An error comes last, and means that the rest cannot be read.
func (t *Table) Rows(ctx context.Context) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		wanted := true
		err := t.each(ctx, func(row Row) bool {
			if ctx.Err() != nil {
				return false
			}
			wanted = yield(row, nil)
			return wanted
		})
		if err == nil {
			err = context.Cause(ctx)
		}
		if wanted && err != nil {
			yield(Row{}, err)
		}
	}
}

// Place says where a row with this Line is, as in "line 3".
func (t *Table) Place(line int) string { return fmt.Sprintf("%s %d", t.unit, line) }

// Changed reports whether a file has been written to since Open.
func (t *Table) Changed() bool {
	now, err := os.Stat(t.Path)
	return !t.Folder && err == nil && (now.Size() != t.opened.Size() || !now.ModTime().Equal(t.opened.ModTime()))
}

func (t *Table) note(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// Fold gives the same key for names that differ only in letter case, spacing, or a space or hyphen for an underscore.
func Fold(name string) string {
	words := strings.FieldsFunc(strings.ToLower(norm.NFKC.String(name)), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '-'
	})
	return strings.Join(words, "_")
}

func foldedSet(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[Fold(name)] = true
	}
	delete(set, "")
	return set
}
