package batch

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// rowReader hands out consecutive rows of a tensor, in that tensor's memory.
// Unlike SplitRows, it allocates only when the number of rows changes.
type rowReader struct {
	// last is the part handed out last, and at first the whole tensor.
	last tensor.Tensor
	rest []byte
}

func newRowReaders(tensors []tensor.Tensor) []rowReader {
	readers := make([]rowReader, len(tensors))
	for i, t := range tensors {
		readers[i] = rowReader{last: t, rest: t.Data}
	}
	return readers
}

func (r *rowReader) next(rows int) tensor.Tensor {
	if r.last.Rows() != rows {
		r.last.Shape = r.last.Shape.WithRows(rows)
	}
	r.last.Data, r.rest = cutElements(r.last.Datatype, r.rest, r.last.Shape.Elements())
	return r.last
}

// cutElements divides the data of a valid tensor after count elements.
func cutElements(datatype tensor.Datatype, data []byte, count int) (head, rest []byte) {
	size := count * datatype.Size()
	if datatype == tensor.Bytes {
		const lengthPrefix = 4
		for range count {
			size += lengthPrefix + int(binary.LittleEndian.Uint32(data[size:]))
		}
	}
	return data[:size:size], data[size:]
}

// joinEach concatenates the rows of lists that have the same tensors in the same order.
func joinEach(lists [][]tensor.Tensor) (joined []tensor.Tensor, err error) {
	joined = make([]tensor.Tensor, len(lists[0]))
	parts := make([]tensor.Tensor, len(lists))
	for i := range joined {
		for part, list := range lists {
			parts[part] = list[i]
		}
		joined[i], err = tensor.JoinRows(parts)
		if err != nil {
			return nil, err
		}
	}
	return joined, nil
}

// describe lists names and shapes, for messages.
func describe(tensors []tensor.Tensor) string {
	if len(tensors) == 0 {
		return "nothing"
	}
	texts := make([]string, len(tensors))
	for i, t := range tensors {
		texts[i] = fmt.Sprintf("%q %v", t.Name, t.Shape)
	}
	return strings.Join(texts, ", ")
}
