package raster

import (
	"context"
	"encoding/binary"
	"fmt"
	"image"
	"io"
	"math/bits"
	"slices"
)

// The ways in which a BMP stores its pixels.
const (
	bmpPlain = iota
	bmpRuns8
	bmpRuns4
	bmpMasks
)

// bitmap is a BMP file. Go's decoder lacks run lengths, 16 bits, masks and the headers of OS/2.
type bitmap struct {
	size          image.Point
	topDown       bool
	depth, coding int
	// masks pick red, green and blue from a pixel of more than 8 bits.
	masks  [3]uint32
	colors palette
	pixels []byte
}

func readBMP(data []byte) (*bitmap, error) {
	const fileHeader, coreHeader, infoHeader = 14, 12, 40
	number := func(offset int) uint32 { return binary.LittleEndian.Uint32(data[offset:]) }
	end := fileHeader + int(data[fileHeader])
	if len(data) < end {
		return nil, io.ErrUnexpectedEOF
	}
	b, count, entry := &bitmap{}, 0, 4
	switch header := end - fileHeader; {
	case header == coreHeader:
		b.size, b.depth, entry = image.Pt(uint16At(data, 18), uint16At(data, 20)), uint16At(data, 24), 3
	case header >= infoHeader:
		height := int(int32(number(22)))
		b.size, b.topDown = image.Pt(int(int32(number(18))), max(height, -height)), height < 0
		b.depth, b.coding, count = uint16At(data, 28), int(number(30)), int(number(46))
	default:
		return nil, fmt.Errorf("unsupported feature: a header of %d bytes", header)
	}
	depths := map[int][]int{bmpPlain: {1, 2, 4, 8, 16, 24, 32}, bmpRuns8: {8}, bmpRuns4: {4}, bmpMasks: {16, 24, 32}}
	switch {
	case !slices.Contains(depths[b.coding], b.depth):
		return nil, fmt.Errorf("unsupported feature: compression %d with %d bits", b.coding, b.depth)
	case b.coding == bmpMasks && len(data) < fileHeader+infoHeader+12:
		return nil, io.ErrUnexpectedEOF
	case b.coding == bmpMasks && number(54)|number(58)|number(62) != 0:
		b.masks = [3]uint32{number(54), number(58), number(62)}
	case b.depth == 16:
		b.masks = [3]uint32{0x7c00, 0x3e0, 0x1f}
	default:
		b.masks = [3]uint32{0xff0000, 0xff00, 0xff}
	}
	start := int(number(10))
	if b.depth <= 8 {
		if count == 0 {
			count = 1 << b.depth
		}
		for i := 0; i < min(count, 256) && end+entry*(i+1) <= len(data); i++ {
			blueFirst := data[end+entry*i:]
			b.colors[0][i], b.colors[1][i], b.colors[2][i] = blueFirst[2], blueFirst[1], blueFirst[0]
		}
		// Some writers leave the palette out of the pixels' offset, or give no offset.
		if start == end || start == 0 {
			start = end + entry*count
		}
	}
	b.pixels = data[min(max(start, end), len(data)):]
	return b, nil
}

func openBMP(f *File) error {
	b, err := readBMP(f.data)
	if err == nil {
		f.canvas = b.size
	}
	return err
}

// place turns the number of a stored row into that of the image's.
func (b *bitmap) place(y int) int {
	if b.topDown {
		return y
	}
	return b.size.Y - 1 - y
}

func decodeBMP(ctx context.Context, f *File) (Image, error) {
	b, err := readBMP(f.data)
	if err != nil {
		return Image{}, err
	}
	if b.coding == bmpRuns8 || b.coding == bmpRuns4 {
		indexes, err := b.expandRuns()
		if err != nil {
			return Image{}, err
		}
		return b.colors.apply(indexes, b.size.X, b.size), nil
	}
	stride := 4 * ceilDiv(b.size.X*b.depth, 32)
	// The padding of the last row may be missing.
	if len(b.pixels) < stride*(b.size.Y-1)+ceilDiv(b.size.X*b.depth, 8) {
		return Image{}, io.ErrUnexpectedEOF
	}
	m := newImage(b.size.X, b.size.Y, 3)
	for y := 0; y < m.Height && ctx.Err() == nil; y++ {
		for p := range m.Planes {
			b.readRow(m.row(p, b.place(y)), b.pixels[y*stride:], p)
		}
	}
	return m, ctx.Err()
}

func (b *bitmap) readRow(dst, stored []byte, plane int) {
	shift, step := bits.TrailingZeros32(b.masks[plane]), b.depth/8
	switch largest := uint64(b.masks[plane] >> shift); {
	case b.depth <= 8:
		for x := range dst {
			dst[x] = b.colors[plane][packedAt(stored, x, b.depth)]
		}
	case largest == 0xff && shift%8 == 0 && shift < b.depth:
		gather(dst, stored, shift/8, step)
	case largest != 0:
		var pixel [4]byte
		for x := range dst {
			copy(pixel[:step], stored[x*step:])
			dst[x] = uint8(uint64(binary.LittleEndian.Uint32(pixel[:])>>shift) & largest * 255 / largest)
		}
	}
}

// expandRuns reads pairs of a count and a value. After a count of 0, the value ends the row or the image, moves on, or counts plain pixels.
func (b *bitmap) expandRuns() ([]uint8, error) {
	const endOfRow, endOfImage, move = 0, 1, 2
	indexes, rest, x, y := make([]uint8, b.size.X*b.size.Y), b.pixels, 0, 0
	put := func(index uint8) {
		if x < b.size.X {
			indexes[b.place(y)*b.size.X+x] = index
		}
		x++
	}
	for y < b.size.Y-1 || y < b.size.Y && x < b.size.X {
		if len(rest) < 2 {
			return nil, io.ErrUnexpectedEOF
		}
		count, value, pair := int(rest[0]), int(rest[1]), rest[1:2]
		rest = rest[2:]
		switch size := ceilDiv(value*b.depth, 8); {
		case count > 0:
			for i := range count {
				put(packedAt(pair, i%(8/b.depth), b.depth))
			}
		case value == endOfRow:
			x, y = 0, y+1
		case value == move && len(rest) >= 2:
			x, y, rest = x+int(rest[0]), y+int(rest[1]), rest[2:]
		case value == endOfImage:
			return indexes, nil
		case value == move || len(rest) < size:
			return nil, io.ErrUnexpectedEOF
		default:
			for i := range value {
				put(packedAt(rest, i, b.depth))
			}
			rest = rest[min(size+size%2, len(rest)):]
		}
	}
	return indexes, nil
}
