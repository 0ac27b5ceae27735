package tensor

import (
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
	perRow := t.Shape[1:].Elements()
	rest := t.Data
	for i, rows := range counts {
		size := rows * perRow * t.Datatype.Size()
		if t.Datatype == Bytes {
			after := rest
			for range rows * perRow {
				_, after = cutElement(after)
			}
			size = len(rest) - len(after)
		}
		parts[i] = Tensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape.WithRows(rows), Data: rest[:size:size]}
		rest = rest[size:]
	}
	return parts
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
	data := make([]byte, 0, DataSize(parts))
	for _, part := range parts {
		data = append(data, part.Data...)
	}
	return Tensor{Name: first.Name, Datatype: first.Datatype, Shape: first.Shape.WithRows(rows), Data: data}, nil
}

// Stacks reports whether t and other have rows of the same datatype and shape.
func (t Tensor) Stacks(other Tensor) bool {
	return t.Datatype == other.Datatype && len(t.Shape) > 0 && len(other.Shape) > 0 &&
		slices.Equal(t.Shape[1:], other.Shape[1:])
}
