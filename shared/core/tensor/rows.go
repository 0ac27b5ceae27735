package tensor

import (
	"bytes"
	"fmt"
	"slices"
)

// Rows is the size of dimension 0. A scalar counts as one row.
func (t Tensor) Rows() int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[0]
}

// SplitRows cuts t, of rank 1 or more, into consecutive parts that share its
// memory. The counts must add up to t.Rows().
func (t Tensor) SplitRows(counts []int) []Tensor {
	parts := make([]Tensor, len(counts))
	rest := t.Data
	for i, rows := range counts {
		parts[i] = Tensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape.WithRows(rows)}
		parts[i].Data, rest = t.cutRows(rest, rows)
	}
	return parts
}

// cutRows takes the data of some rows from the front of what is left of t's.
func (t Tensor) cutRows(data []byte, rows int) (cut, rest []byte) {
	elements := rows * t.Shape[1:].Elements()
	size := elements * t.Datatype.Size()
	if t.Datatype == Bytes {
		rest = data
		for range elements {
			_, rest = cutElement(rest)
		}
		size = len(data) - len(rest)
	}
	return data[:size:size], data[size:]
}

// Empty returns a tensor of no rows for each of infos. Other dimensions of any size are 0 too.
func Empty(infos []Info) []Tensor {
	tensors := make([]Tensor, len(infos))
	for i, info := range infos {
		shape := make(Shape, max(len(info.Shape), 1))
		for axis := 1; axis < len(shape); axis++ {
			shape[axis] = max(info.Shape[axis], 0)
		}
		tensors[i] = Tensor{Name: info.Name, Datatype: info.Datatype, Shape: shape}
	}
	return tensors
}

// FitEmpty gives a tensor of no rows the sizes that shape fixes for a row, where its own are 0 for want of a row to tell.
func (t Tensor) FitEmpty(shape Shape) Tensor {
	if t.Rows() > 0 || len(t.Shape) != len(shape) {
		return t
	}
	t.Shape = slices.Clone(t.Shape)
	for axis := 1; axis < len(shape); axis++ {
		if t.Shape[axis] == 0 {
			t.Shape[axis] = max(shape[axis], 0)
		}
	}
	return t
}

// JoinRows concatenates one or more tensors along dimension 0, under the name of the first.
func JoinRows(parts []Tensor) (Tensor, error) {
	first := parts[0]
	if len(parts) == 1 {
		return first, nil
	}
	rows := 0
	for _, part := range parts {
		if !first.Stacks(part) {
			return Tensor{}, fmt.Errorf("tensor %q: rows of %v %v and of %v %v cannot be joined",
				first.Name, first.Datatype, first.Shape, part.Datatype, part.Shape)
		}
		rows += part.Rows()
	}
	// Unlike make, bytes.Join does not clear the memory first.
	pieces := make([][]byte, 0, len(parts))
	for _, part := range parts {
		pieces = append(pieces, part.Data)
	}
	return Tensor{Name: first.Name, Datatype: first.Datatype, Shape: first.Shape.WithRows(rows), Data: bytes.Join(pieces, nil)}, nil
}

// Stacks reports whether t and other have rows of the same datatype and shape.
func (t Tensor) Stacks(other Tensor) bool {
	return t.Datatype == other.Datatype && len(t.Shape) > 0 && len(other.Shape) > 0 &&
		slices.Equal(t.Shape[1:], other.Shape[1:])
}

// Partial is a tensor that may hold only some rows of a larger whole, in their order.
type Partial struct {
	Tensor
	// Has tells, for each row of the whole, whether the tensor holds it. Nil means that it is whole.
	Has []bool
}

// AllRows is the number of rows of the whole.
func (p Partial) AllRows() int {
	if p.Has == nil {
		return p.Rows()
	}
	return len(p.Has)
}

// WholeShape is the shape that the whole would have.
func (p Partial) WholeShape() Shape {
	if p.Has == nil {
		return p.Shape
	}
	return p.Shape.WithRows(len(p.Has))
}

// Pick copies the rows of the whole that are wanted. p must hold them, and have rank 1 or more.
func (p Partial) Pick(wanted []bool) Tensor {
	picked := Tensor{Name: p.Name, Datatype: p.Datatype}
	held, count := p.RowData(), 0
	for row, want := range wanted {
		if p.Has != nil && !p.Has[row] {
			continue
		}
		if want {
			picked.Data = append(picked.Data, held[0]...)
			count++
		}
		held = held[1:]
	}
	picked.Shape = p.Shape.WithRows(count)
	return picked
}

// RowData returns the data of each row, which shares t's memory.
func (t Tensor) RowData() [][]byte {
	rows := make([][]byte, t.Rows())
	if len(t.Shape) == 0 {
		rows[0] = t.Data
		return rows
	}
	rest := t.Data
	for i := range rows {
		rows[i], rest = t.cutRows(rest, 1)
	}
	return rows
}
