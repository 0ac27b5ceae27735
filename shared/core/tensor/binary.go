package tensor

import (
	"encoding/binary"
	"errors"
)

// The binary form of a list of tensors, all little-endian:
//
//	uint32 count, then for each tensor
//	uint32 name length, name, uint8 datatype, uint8 rank, uint64 for each dimension,
//	uint64 data length, uint8 padding length, padding, data
//
// The padding aligns the data within the buffer, so that readers can use it in place.
const (
	alignment     = 8
	fixedOverhead = 4 + 1 + 1 + 8 + 1
)

var errCutShort = errors.New("tensor data is cut short")

// BinarySize is an upper bound on the bytes that AppendBinary adds.
func BinarySize(tensors []Tensor) int {
	size := 4
	for _, t := range tensors {
		size += fixedOverhead + alignment + len(t.Name) + 8*len(t.Shape) + len(t.Data)
	}
	return size
}

// AppendBinary adds the binary form of tensors to buf.
func AppendBinary(buf []byte, tensors []Tensor) []byte {
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(tensors)))
	for _, t := range tensors {
		buf = append(appendDescription(buf, 0, t, len(t.Data)), t.Data...)
	}
	return buf
}

// BinaryPieces is AppendBinary without a copy of the data. The result is the pieces in a row, of which the first extends buf.
func BinaryPieces(buf []byte, tensors []Tensor) [][]byte { return GatherBinary(buf, tensors, nil) }

// GatherBinary is BinaryPieces for tensors whose data is itself in pieces. Unless data is nil, it stands in for their own.
func GatherBinary(buf []byte, tensors []Tensor, data [][][]byte) [][]byte {
	pieces, offset := make([][]byte, 0, 2*len(tensors)+1), 0
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(tensors)))
	for i, t := range tensors {
		own, size := [][]byte{t.Data}, 0
		if data != nil {
			own = data[i]
		}
		for _, piece := range own {
			size += len(piece)
		}
		buf = appendDescription(buf, offset, t, size)
		pieces, offset, buf = append(append(pieces, buf), own...), offset+len(buf)+size, nil
	}
	if buf != nil {
		pieces = append(pieces, buf)
	}
	return pieces
}

// appendDescription adds all that precedes a tensor's data of the given size. offset is the number of bytes before buf.
func appendDescription(buf []byte, offset int, t Tensor, size int) []byte {
	buf = AppendElement(buf, t.Name)
	buf = append(buf, byte(t.Datatype), byte(len(t.Shape)))
	for _, dim := range t.Shape {
		buf = binary.LittleEndian.AppendUint64(buf, uint64(dim))
	}
	buf = binary.LittleEndian.AppendUint64(buf, uint64(size))
	padding := -(offset + len(buf) + 1) & (alignment - 1)
	buf = append(buf, byte(padding))
	return append(buf, make([]byte, padding)...)
}

// CutBinary reads what AppendBinary wrote and returns the bytes after it. The
// tensors are validated, and share buf's memory.
func CutBinary(buf []byte) (tensors []Tensor, rest []byte, err error) {
	if len(buf) < 4 {
		return nil, nil, errCutShort
	}
	count, rest := int(binary.LittleEndian.Uint32(buf)), buf[4:]
	if count > len(rest)/fixedOverhead {
		return nil, nil, errCutShort
	}
	tensors = make([]Tensor, count)
	for i := range tensors {
		tensors[i], rest, err = cutTensor(rest)
		if err != nil {
			return nil, nil, err
		}
	}
	return tensors, rest, nil
}

func cutTensor(buf []byte) (Tensor, []byte, error) {
	if len(buf) < fixedOverhead || int(binary.LittleEndian.Uint32(buf)) > len(buf)-fixedOverhead {
		return Tensor{}, nil, errCutShort
	}
	name, buf := cutElement(buf)
	t := Tensor{Name: string(name), Datatype: Datatype(buf[0]), Shape: make(Shape, buf[1])}
	buf = buf[2:]
	if len(buf) < 8*len(t.Shape)+9 {
		return Tensor{}, nil, errCutShort
	}
	for i := range t.Shape {
		t.Shape[i], buf = int(binary.LittleEndian.Uint64(buf)), buf[8:]
	}
	size, padding := binary.LittleEndian.Uint64(buf), int(buf[8])
	buf = buf[9:]
	if padding > len(buf) || size > uint64(len(buf)-padding) {
		return Tensor{}, nil, errCutShort
	}
	buf = buf[padding:]
	t.Data = buf[:size:size]
	return t, buf[size:], t.Validate()
}
