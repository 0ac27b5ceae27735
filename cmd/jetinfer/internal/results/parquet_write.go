package results

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// rowGroupSize is how many bytes of the spool make a row group, which the writer holds in memory.
const rowGroupSize = 32 << 20

// column is one column of a Parquet output.
type column struct {
	name string
	kind *valueKind
	// rank is the highest of an output's values. A row for which the model gave one result, where others have several, gets a list of one.
	rank int
	// copied is set for a column that is kept from a Parquet file, whose type and values then pass unchanged.
	copied *parquet.Column
}

func (c *column) wrapped(rank, value gjson.Result) gjson.Result {
	missing := c.rank - int(rank.Int())
	if missing <= 0 || rank.Int() == anyRank || value.Type == gjson.Null {
		return value
	}
	return gjson.Parse(strings.Repeat("[", missing) + value.Raw + strings.Repeat("]", missing))
}

// survey finds the type of each column from the signature and from all of its values.
func (f *Format) survey(ctx context.Context, spool string) (columns []*column, err error) {
	for _, name := range f.kept {
		columns = append(columns, &column{name: name, kind: &valueKind{}})
	}
	for i, o := range f.outputs {
		info := f.infos[i]
		c := &column{name: o.name, kind: &valueKind{}}
		// What a BYTES output holds shows only in its values.
		if info.Datatype != tensor.Bytes {
			c.kind.declare(info.Datatype)
			for !info.AnyRank && c.rank < len(info.Shape)-boolToInt(o.perRow) {
				c.kind, c.rank = &valueKind{is: listKind, element: c.kind}, c.rank+1
			}
		}
		columns = append(columns, c)
	}
	columns = append(columns, &column{name: errorColumn, kind: &valueKind{}})
	return columns, readSpool(ctx, spool, func(row []gjson.Result, _ int) error {
		for i, c := range columns {
			rank, value := row[2*i], row[2*i+1]
			for c.rank < int(rank.Int()) {
				c.kind, c.rank = &valueKind{is: listKind, element: c.kind}, c.rank+1
			}
			c.kind.learn(c.wrapped(rank, value), 0)
		}
		return nil
	})
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (f *Format) writeParquet(ctx context.Context, to io.Writer, spool string, about summary, input *table.Table, kept []int) error {
	columns, err := f.survey(ctx, spool)
	if err != nil {
		return err
	}
	if !input.Parquet || len(kept) == 0 {
		return writeColumns(ctx, to, spool, about, columns, func() (parquet.Row, bool) { return nil, true })
	}
	return table.WithParquet(input.Path, func(file *parquet.File) error {
		for i, place := range kept {
			if from := file.Root().Columns()[place]; !hasHalves(file, from) {
				columns[i].copied = from
			}
		}
		var readErr error
		next, stop := iter.Pull(func(yield func(parquet.Row) bool) { readErr = table.EachParquetRow(file, yield) })
		err := writeColumns(ctx, to, spool, about, columns, next)
		stop()
		if input.Changed() {
			return errors.New("the input changed while the job ran")
		}
		return errors.Join(readErr, err)
	})
}

// hasHalves reports whether a column holds 16-bit floats, which the library would write as plain bytes. They pass as numbers instead.
func hasHalves(file *parquet.File, c *parquet.Column) bool {
	if !c.Leaf() {
		return slices.ContainsFunc(c.Columns(), func(child *parquet.Column) bool { return hasHalves(file, child) })
	}
	leaves := slices.DeleteFunc(slices.Clone(file.Metadata().Schema), func(element format.SchemaElement) bool { return !element.Type.Valid })
	_, found := leaves[c.Index()].LogicalType.Value.(*format.Float16Type)
	return found
}

// writeColumns takes from nextInput the row of the input that goes with each of the spool.
func writeColumns(ctx context.Context, to io.Writer, spool string, about summary, columns []*column, nextInput func() (parquet.Row, bool)) error {
	root := orderedGroup{Group: parquet.Group{}}
	for _, c := range columns {
		if c.copied != nil {
			root.add(c.name, typeOf(c.copied))
		} else {
			root.add(c.name, c.kind.node())
		}
	}
	schema := parquet.NewSchema("results", root)
	note, err := json.Marshal(about)
	if err != nil {
		return err
	}
	writer := parquet.NewGenericWriter[any](to, schema, parquet.Compression(&parquet.Snappy), parquet.KeyValueMetadata(summaryKey, string(note)))
	leaves, buffered, out := make(shredded, len(schema.Columns())), 0, parquet.Row{}
	err = readSpool(ctx, spool, func(row []gjson.Result, size int) error {
		source, ok := nextInput()
		if !ok {
			return errors.New("the input has fewer rows than there are results")
		}
		leaf := 0
		for i, c := range columns {
			if c.copied != nil {
				leaf = leaves.copy(leaf, c.copied, source)
			} else {
				leaf = leaves.add(leaf, c.kind, c.wrapped(row[2*i], row[2*i+1]), levels{})
			}
		}
		out = out[:0]
		for i, values := range leaves {
			out, leaves[i] = append(out, values...), values[:0]
		}
		buffered += size
		if _, err := writer.WriteRows([]parquet.Row{out}); err != nil || buffered < rowGroupSize {
			return err
		}
		buffered = 0
		return writer.Flush()
	})
	return errors.Join(err, writer.Close())
}

// typeOf returns a column's type without its encoding, which the library reports wrongly for some files.
func typeOf(c *parquet.Column) parquet.Node {
	var node parquet.Node
	if c.Leaf() {
		node = parquet.Leaf(c.Type())
	} else {
		group := orderedGroup{Group: parquet.Group{}, logical: c.Type()}
		for _, child := range c.Columns() {
			group.add(child.Name(), typeOf(child))
		}
		node = group
	}
	switch {
	case c.Optional():
		return parquet.Optional(node)
	case c.Repeated():
		return parquet.Repeated(node)
	}
	return node
}

// copy adds the values that a column of the input has in source, and returns the next leaf.
func (s shredded) copy(leaf int, from *parquet.Column, source parquet.Row) int {
	if !from.Leaf() {
		for _, child := range from.Columns() {
			leaf = s.copy(leaf, child, source)
		}
		return leaf
	}
	start, _ := slices.BinarySearchFunc(source, from.Index(), func(v parquet.Value, index int) int { return v.Column() - index })
	for _, v := range source[start:] {
		if v.Column() != from.Index() {
			break
		}
		s[leaf] = append(s[leaf], v.Level(v.RepetitionLevel(), v.DefinitionLevel(), leaf))
	}
	return leaf + 1
}

// orderedGroup keeps its fields in the order in which they were added, where a Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
	// logical marks a list or a map, and may be nil.
	logical parquet.Type
}

func (g orderedGroup) Type() parquet.Type {
	if g.logical != nil {
		return g.logical
	}
	return g.Group.Type()
}

func (g *orderedGroup) add(name string, node parquet.Node) {
	g.Group[name] = node
	g.fields = append(g.fields, parquet.Group{name: node}.Fields()...)
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }
