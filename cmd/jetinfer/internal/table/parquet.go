package table

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
)

const (
	parquetMagic = "PAR1"
	// parquetBatch is how many rows are decoded at once.
	parquetBatch = 64
)

func isParquet(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, len(parquetMagic)+1)
	_, err = io.ReadFull(file, head)
	// A page or the footer comes next, and both start with a byte that no text has.
	return err == nil && string(head[:len(parquetMagic)]) == parquetMagic && head[len(parquetMagic)] < ' ' && head[len(parquetMagic)] > '\r'
}

// WithParquet opens a Parquet file for as long as use runs. The library's panics on damaged files become errors.
func WithParquet(path string, use func(*parquet.File) error) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = damagedParquet(cause)
		}
	}()
	if err := checkFooter(file, info.Size()); err != nil {
		return damagedParquet(err)
	}
	opened, err := parquet.OpenFile(file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return damagedParquet(err)
	}
	return use(opened)
}

// checkFooter walks the footer without keeping any of it. The library makes room for as many items as a
// list says it has, so a damaged count would ask for terabytes, which ends the process rather than panics.
func checkFooter(file io.ReaderAt, size int64) error {
	var tail [8]byte
	if _, err := file.ReadAt(tail[:], size-int64(len(tail))); err != nil {
		return err
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	if string(tail[4:]) != parquetMagic || length > size-int64(len(tail)) {
		return errors.New("it does not end in a plain footer")
	}
	footer := make([]byte, length)
	if _, err := file.ReadAt(footer, size-int64(len(tail))-length); err != nil {
		return err
	}
	var head struct {
		Version int32 `thrift:"1"`
	}
	return thrift.NewDecoder(new(thrift.CompactProtocol).NewReaderFromBytes(footer)).Decode(&head)
}

func damagedParquet(cause any) error {
	return fmt.Errorf("it is a Parquet file that is cut short, damaged or encrypted (%v); copy or export it again", cause)
}

// EachParquetRow calls yield until that returns false. A row is valid only during the call.
func EachParquetRow(file *parquet.File, yield func(parquet.Row) bool) error {
	batch, wanted := make([]parquet.Row, parquetBatch), true
	read := func(group parquet.RowGroup) error {
		rows := group.Rows()
		defer rows.Close()
		for left := group.NumRows(); left > 0 && wanted; {
			n, err := rows.ReadRows(batch[:min(parquetBatch, left)])
			if err != nil && !errors.Is(err, io.EOF) {
				return damagedParquet(err)
			}
			if n == 0 {
				return damagedParquet("it has fewer rows than it says")
			}
			for i := 0; i < n && wanted; i++ {
				wanted = yield(batch[i])
			}
			left -= int64(n)
		}
		return nil
	}
	for _, group := range file.RowGroups() {
		if err := read(group); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) openParquet() error {
	t.Parquet, t.Layout, t.unit = true, "parquet", "row"
	var root *field
	err := WithParquet(t.Path, func(file *parquet.File) error {
		digest := sha256.New()
		_, err := io.Copy(digest, io.NewSectionReader(file, 0, file.Size()))
		t.Digest = hex.EncodeToString(digest.Sum(nil))
		root, _ = readField(file.Metadata().Schema, nil, 0)
		return err
	})
	if err != nil {
		return err
	}
	for _, column := range root.children {
		t.Columns = append(t.Columns, column.Name)
	}
	t.each = func(_ context.Context, yield func(Row) bool) error {
		return WithParquet(t.Path, func(file *parquet.File) error {
			number, values := 0, make(leafValues, root.end)
			return EachParquetRow(file, func(source parquet.Row) bool {
				source.Range(func(leaf int, all []parquet.Value) bool {
					values[leaf] = all
					return true
				})
				number++
				row := Row{Line: number, Cells: make([]Cell, len(root.children))}
				for i, column := range root.children {
					row.Cells[i] = values.cell(column)
				}
				return yield(row)
			})
		})
	}
	return nil
}
