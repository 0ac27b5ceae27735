package batch

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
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
func joinEach(lists [][]tensor.Tensor, join func([]tensor.Tensor) (tensor.Tensor, error)) (joined []tensor.Tensor, err error) {
	joined = make([]tensor.Tensor, len(lists[0]))
	parts := make([]tensor.Tensor, len(lists))
	for i := range joined {
		for part, list := range lists {
			parts[part] = list[i]
		}
		joined[i], err = join(parts)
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

// budget is the padding that costs less than another run: some free positions, and one part in so many of those used.
// most, unless 0, bounds the positions of a batch.
type budget struct{ free, part, most int }

// budgetFor is small on CPUs, which pay for every position. A GPU has lanes to spare.
//
// A large model on a CPU reads all of its weights for each run, which takes about as long as computing 24 positions. Both
// grow with the weights, so the number holds for other sizes. Batches cost least when each has about that much padding.
func budgetFor(v *spec.Version, merge *spec.Batch) budget {
	switch {
	case v.GPU != nil:
		return budget{free: 32, part: 2}
	case merge.MaxPositions > 0:
		return budget{free: 24, part: 32, most: merge.MaxPositions}
	default:
		return budget{free: 8, part: 32}
	}
}

// permits reports whether a batch may grow from used positions to padded.
func (b budget) permits(used, padded int) bool {
	return padded <= used+used/b.part+b.free && (b.most == 0 || padded <= b.most)
}

// padding lengthens inputs along dimension 1, and cuts outputs back.
type padding struct {
	// fills holds one element for each input that may be padded.
	fills  map[string][]byte
	budget budget
	// trim has, by output, the dimensions that are as long as the padded inputs.
	trim map[string][]int
}

// axisSet has bit n set for dimension n. It holds tensor.MaxRank bits.
type axisSet uint32

// newPadding pads nothing unless the true length of every output is known.
func newPadding(v *spec.Version, merge *spec.Batch) padding {
	p := padding{fills: map[string][]byte{}, budget: budgetFor(v, merge), trim: merge.Trim}
	if _, found := outputOfUnknownLength(v, merge.Trim); found {
		return p
	}
	for _, info := range v.Inputs {
		switch value, ok := merge.Pad[info.Name]; {
		case !ok:
		case info.Datatype == tensor.Bytes:
			p.fills[info.Name] = tensor.AppendElement(nil, "")
		default:
			p.fills[info.Name] = tensor.FromFloat64s(info.Name, info.Datatype, nil, []float64{value}).Data
		}
	}
	return p
}

func (p *padding) pads(input tensor.Tensor) bool {
	return len(input.Shape) > 1 && p.fills[input.Name] != nil
}

// length is dimension 1 of the inputs that may be padded. If they disagree, the
// request has no one length to cut its outputs to, and stays unpadded.
func (p *padding) length(inputs []tensor.Tensor) int {
	length := unpadded
	for _, input := range inputs {
		if !p.pads(input) {
			continue
		}
		if length != unpadded && length != input.Shape[1] {
			return unpadded
		}
		length = input.Shape[1]
	}
	return length
}

// join concatenates the rows of parts, each filled up to the length of the last.
func (p *padding) join(parts []tensor.Tensor) tensor.Tensor {
	joined := parts[len(parts)-1]
	fill, perRow := p.fills[joined.Name], joined.Shape[1:].Elements()
	rows, size := 0, 0
	for _, part := range parts {
		rows += part.Rows()
		size += len(part.Data) + (part.Rows()*perRow-part.Shape.Elements())*len(fill)
	}
	data := make([]byte, 0, size)
	for _, part := range parts {
		own, rest := part.Shape[1:].Elements(), part.Data
		for range part.Rows() {
			var row []byte
			row, rest = cutElements(part.Datatype, rest, own)
			data = append(data, row...)
			for range perRow - own {
				data = append(data, fill...)
			}
		}
	}
	joined.Shape, joined.Data = joined.Shape.WithRows(rows), data
	return joined
}

// cuts gives the dimensions to cut back, for each output of a run at the given length.
// ok is false if one of them does not have that length, whatever was said of it.
func (p *padding) cuts(outputs []tensor.Tensor, length int) (cuts []axisSet, ok bool) {
	cuts = make([]axisSet, len(outputs))
	for i, output := range outputs {
		for _, axis := range p.trim[output.Name] {
			if axis >= len(output.Shape) || output.Shape[axis] != length {
				return nil, false
			}
			cuts[i] |= 1 << axis
		}
	}
	return cuts, true
}

// cut shortens the given dimensions of t to length.
func cut(t tensor.Tensor, axes axisSet, length int) tensor.Tensor {
	if axes == 0 {
		return t
	}
	shape := slices.Clone(t.Shape)
	for axis := range shape {
		if axes&(1<<axis) != 0 {
			shape[axis] = length
		}
	}
	switch {
	case shape.Elements() == 0:
		t.Data = nil
	case t.Rows() == 1 && axes == 1<<1:
		t.Data, _ = cutElements(t.Datatype, t.Data, shape.Elements())
	default:
		t.Data, _ = appendCorner(make([]byte, 0, shape.Elements()*t.Datatype.Size()), t.Datatype, t.Data, t.Shape, shape)
	}
	t.Shape = shape
	return t
}

// appendCorner reads an array of shape from at the start of data, and adds to buf
// the elements whose indexes also lie within shape to.
func appendCorner(buf []byte, datatype tensor.Datatype, data []byte, from, to tensor.Shape) (grown, rest []byte) {
	if slices.Equal(from[1:], to[1:]) {
		var kept []byte
		kept, data = cutElements(datatype, data, to.Elements())
		buf = append(buf, kept...)
	} else {
		for range to[0] {
			buf, data = appendCorner(buf, datatype, data, from[1:], to[1:])
		}
	}
	_, rest = cutElements(datatype, data, (from[0]-to[0])*from[1:].Elements())
	return buf, rest
}
