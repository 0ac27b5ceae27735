package table

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// jsonColumns finds the column of a key, as it is spelled or else folded.
type jsonColumns struct {
	names         []string
	exact, folded map[string]int
}

func (c *jsonColumns) find(key string) (int, bool) {
	if column, ok := c.exact[key]; ok {
		return column, true
	}
	column, ok := c.folded[Fold(key)]
	return column, ok
}

// learn adds the keys of a record that are new and pass the filter.
func (c *jsonColumns) learn(value gjson.Result, filter func(key string) bool) {
	known := len(c.names)
	value.ForEach(func(key, _ gjson.Result) bool {
		_, spelled := c.exact[key.Str]
		// Two keys of one record are two columns, however alike they are.
		if column, ok := c.find(key.Str); !spelled && (!ok || column >= known) && filter(key.Str) {
			c.exact[key.Str], c.folded[Fold(key.Str)] = len(c.names), len(c.names)
			c.names = append(c.names, key.Str)
		}
		return len(c.names) < maxColumns
	})
}

// openJSON takes as columns the keys of the first records, and the wanted names wherever they first appear.
func (t *Table) openJSON(ctx context.Context, values func(yield func(line, gjson.Result, error) bool) error, names []string) error {
	columns := &jsonColumns{exact: map[string]int{}, folded: map[string]int{}}
	missing, records, others := foldedSet(names), 0, 0
	var damage error
	err := values(func(l line, value gjson.Result, err error) bool {
		switch {
		case l.text == "[" && records+others == 0:
			damage = fmt.Errorf("line %d starts an array, which must be the first thing in the file; remove what is above it", l.number)
			return false
		case err != nil && damage == nil:
			damage = fmt.Errorf("line %d: %w", l.number, err)
		case value.IsObject():
			records++
			columns.learn(value, func(key string) bool {
				wanted := missing[Fold(key)]
				delete(missing, Fold(key))
				return wanted || records <= sampleRows
			})
		case err == nil:
			others++
		}
		return ctx.Err() == nil && (records+others < sampleRows || records > others && len(missing) > 0)
	})
	if err == nil && records+others == 0 {
		err = errors.New("its array has no records")
		if t.unit == "line" {
			err = errors.Join(errors.New("no line of it is JSON"), damage)
		}
	}
	t.Columns, t.Headless = columns.names, others > records
	if t.Headless {
		t.Columns = []string{"1"}
	}
	t.each = func(_ context.Context, yield func(Row) bool) error {
		return values(func(l line, value gjson.Result, err error) bool {
			row := Row{Line: l.number, Cells: make([]Cell, len(t.Columns)), Err: err}
			if err == nil && t.Headless {
				row.Cells[0] = jsonCell(value)
			} else if err == nil {
				row.Err = columns.fill(row.Cells, value)
			}
			return yield(row)
		})
	}
	return errors.Join(err, context.Cause(ctx))
}

func (c *jsonColumns) fill(cells []Cell, value gjson.Result) (err error) {
	if !value.IsObject() {
		return errors.New("it is not a JSON object, as the others are")
	}
	value.ForEach(func(key, member gjson.Result) bool {
		if column, ok := c.find(key.Str); ok && cells[column].Kind != Absent {
			err = fmt.Errorf("the key %.80q is given twice", key.Str)
		} else if ok {
			cells[column] = jsonCell(member)
		}
		return true
	})
	return err
}

func jsonCell(value gjson.Result) Cell {
	switch value.Type {
	case gjson.Null:
		return Cell{Kind: Null}
	case gjson.String:
		return Cell{Text, value.Str}
	default:
		return Cell{JSON, RawJSON(value)}
	}
}

// values calls yield for each line that is neither blank nor a comment.
func (f textFile) values(yield func(line, gjson.Result, error) bool) error {
	return f.read(func(lines *lineReader) {
		for l, ok := lines.next(); ok; l, ok = lines.next() {
			text := strings.TrimSuffix(strings.TrimFunc(l.text, isPadding), ",")
			if !l.tooLong && (text == "" || strings.HasPrefix(text, "//")) {
				continue
			}
			var value gjson.Result
			err := errLongLine
			if !l.tooLong {
				err = CheckJSON(text)
			}
			if err == nil {
				value = ParseJSON(text)
			}
			if !yield(l, value, err) {
				return
			}
		}
	})
}

// CheckJSON says why text is not one JSON value. NaN and Infinity pass, since Python writes them.
func CheckJSON(text string) error {
	if json.Valid([]byte(text)) {
		return nil
	}
	finite := strings.NewReplacer("-Infinity", "null", "Infinity", "null", "NaN", "null").Replace(text)
	if err := json.Unmarshal([]byte(finite), new(json.RawMessage)); err != nil {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return nil
}
