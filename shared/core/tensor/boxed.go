package tensor

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A call of a typed model is one row of each tensor, and calls differ in ways that a tensor's rows cannot: one leaves an
// argument out, another passes null, a third has a longer list. Such rows travel boxed. A boxed tensor is BYTES of shape
// [rows], whatever the signature says, and each element is one of these:
//
//	mark 'A'                            the row has no value: an input takes its default
//	mark 'N'                            the row is null
//	mark 'T' datatype rank dims data    numbers in a shape of the row's own; dims are uint32, the others one byte
//	mark 'F' length label content       a file, labelled with its suffix or its media type
//	anything else                       a BYTES value, as it is
//
// So queues, tasks and batches carry, cut and join boxed tensors like any others. Only a typed version accepts them, and
// only its Predict codec and its runtime write them. Whoever needs what the signature says calls Unbox, as /v2, gRPC and
// ensembles do. The mark is not UTF-8, so no text starts with it. This format is stored with tasks.
const boxMark = "\xffjetinfer"

const (
	// maxLabel is what one byte can count.
	maxLabel = 255
	// maxEmptyExtent bounds the shape of a row without elements, for which no data vouches.
	maxEmptyExtent = 1 << 10
)

// CellKind says what one row of a typed model's tensor holds.
type CellKind uint8

// The kinds of cells.
const (
	// CellBytes is text, JSON or a file.
	CellBytes CellKind = iota
	CellNumbers
	CellNull
	CellAbsent
)

// Cell is one row of a typed model's tensor.
type Cell struct {
	Kind CellKind
	// Datatype and Shape describe numbers. The shape has no dimension for rows.
	Datatype Datatype
	Shape    Shape
	// Data is the numbers, or the content of one BYTES element.
	Data []byte
	// Label is a file's suffix, such as ".csv", or its media type. It may be empty.
	Label string
}

// ReadCell interprets an element of a boxed tensor, and shares its memory. One that is malformed is plain bytes.
func ReadCell(element []byte) Cell {
	plain := Cell{Data: element}
	if len(element) <= len(boxMark) || string(element[:len(boxMark)]) != boxMark {
		return plain
	}
	switch kind, rest := element[len(boxMark)], element[len(boxMark)+1:]; {
	case kind == 'A' && len(rest) == 0:
		return Cell{Kind: CellAbsent}
	case kind == 'N' && len(rest) == 0:
		return Cell{Kind: CellNull}
	case kind == 'F' && len(rest) > 0 && len(rest) > int(rest[0]):
		end := 1 + int(rest[0])
		return Cell{Label: string(rest[1:end]), Data: rest[end:]}
	case kind == 'T':
		if cell, ok := readNumbers(rest); ok {
			return cell
		}
	}
	return plain
}

func readNumbers(boxed []byte) (Cell, bool) {
	if len(boxed) < 2 || boxed[1] >= MaxRank || len(boxed) < 2+4*int(boxed[1]) {
		return Cell{}, false
	}
	t := Tensor{Datatype: Datatype(boxed[0]), Shape: make(Shape, boxed[1]), Data: boxed[2+4*int(boxed[1]):]}
	for i := range t.Shape {
		t.Shape[i] = int(binary.LittleEndian.Uint32(boxed[2+4*i:]))
	}
	if t.Datatype == Bytes || t.Validate() != nil {
		return Cell{}, false
	}
	if empty := slices.Index(t.Shape, 0); empty >= 0 && t.Shape[:empty].Elements() > maxEmptyExtent {
		return Cell{}, false
	}
	return Cell{Kind: CellNumbers, Datatype: t.Datatype, Shape: t.Shape, Data: t.Data}, true
}

// AppendCell adds one element to the data of a boxed tensor.
func AppendCell(data []byte, cell Cell) []byte {
	if cell.Kind == CellBytes && cell.Label == "" && !isMarked(cell.Data) {
		return AppendElement(data, cell.Data)
	}
	start := len(data)
	data = AppendElement(data, boxMark)
	switch cell.Kind {
	case CellAbsent:
		data = append(data, 'A')
	case CellNull:
		data = append(data, 'N')
	case CellBytes:
		label := cell.Label[:min(len(cell.Label), maxLabel)]
		data = append(append(data, 'F', byte(len(label))), label...)
	case CellNumbers:
		data = append(data, 'T', byte(cell.Datatype), byte(len(cell.Shape)))
		for _, dim := range cell.Shape {
			data = binary.LittleEndian.AppendUint32(data, uint32(dim))
		}
	}
	data = append(data, cell.Data...)
	binary.LittleEndian.PutUint32(data[start:], uint32(len(data)-start-lengthPrefix))
	return data
}

func isMarked(element []byte) bool { return bytes.HasPrefix(element, []byte(boxMark)) }

// Boxed reports whether any row of t is something other than a plain BYTES value.
func (t Tensor) Boxed() bool {
	if t.Datatype != Bytes || len(t.Shape) != 1 {
		return false
	}
	for rest := t.Data; len(rest) > 0; {
		var element []byte
		element, rest = cutElement(rest)
		if isMarked(element) {
			return true
		}
	}
	return false
}

// Cells returns the rows of t, which is numeric with rank 1 or more, or BYTES of rank 1. They share its memory.
func (t Tensor) Cells() []Cell {
	cells := make([]Cell, t.Rows())
	for i, data := range t.RowData() {
		if t.Datatype == Bytes {
			cells[i] = ReadCell(data[lengthPrefix:])
		} else {
			cells[i] = Cell{Kind: CellNumbers, Datatype: t.Datatype, Shape: t.Shape[1:], Data: data}
		}
	}
	return cells
}

// FromCells makes a tensor of one or more rows, which is boxed only if it has to be.
func FromCells(name string, cells []Cell) Tensor {
	first := cells[0]
	differs := func(c Cell) bool {
		return c.Kind != CellNumbers || c.Datatype != first.Datatype || !slices.Equal(c.Shape, first.Shape)
	}
	if slices.ContainsFunc(cells, differs) {
		return Box(name, cells)
	}
	t := Tensor{Name: name, Datatype: first.Datatype, Shape: append(Shape{len(cells)}, first.Shape...), Data: first.Data}
	if len(cells) > 1 {
		t.Data = make([]byte, 0, len(cells)*len(first.Data))
		for _, cell := range cells {
			t.Data = append(t.Data, cell.Data...)
		}
	}
	return t
}

// Box makes a boxed tensor, even of rows that are alike.
func Box(name string, cells []Cell) Tensor {
	t := Tensor{Name: name, Datatype: Bytes, Shape: Shape{len(cells)}}
	for _, cell := range cells {
		t.Data = AppendCell(t.Data, cell)
	}
	return t
}

// JoinCalls is JoinRows for a typed model, whose rows need not be alike.
func JoinCalls(parts []Tensor) (Tensor, error) {
	joined, err := JoinRows(parts)
	if err == nil {
		return joined, nil
	}
	var cells []Cell
	for _, part := range parts {
		if len(part.Shape) == 0 || part.Datatype == Bytes && len(part.Shape) > 1 {
			return Tensor{}, err
		}
		cells = append(cells, part.Cells()...)
	}
	if len(cells) == 0 {
		return parts[0], nil
	}
	return FromCells(parts[0].Name, cells), nil
}

// Unbox gives a typed model's tensors the form of its signature, as far as their rows allow. Files lose their labels, and
// a tensor with no value in any row is left out. One whose rows really differ stays boxed. The argument is not changed.
func Unbox(tensors []Tensor) []Tensor {
	if !slices.ContainsFunc(tensors, Tensor.Boxed) {
		return tensors
	}
	unboxed := make([]Tensor, 0, len(tensors))
	for _, t := range tensors {
		if !t.Boxed() {
			unboxed = append(unboxed, t)
			continue
		}
		cells, filled := t.Cells(), false
		for i := range cells {
			cells[i].Label = ""
			filled = filled || cells[i].Kind == CellBytes || cells[i].Kind == CellNumbers
		}
		if filled {
			unboxed = append(unboxed, FromCells(t.Name, cells))
		}
	}
	return unboxed
}
