package tensor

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
