package raster

import (
	"bytes"
	"compress/lzw"
	"context"
	"encoding/binary"
	"errors"
	"image"
	"io"
)

// gifFrame is the first frame of a GIF. Go's decoder refuses what browsers and Pillow show: a frame that
// leaves the screen, an index beyond the palette, no palette at all, and stray bytes between blocks or after the pixels.
type gifFrame struct {
	canvas image.Point
	bounds image.Rectangle
	colors []byte
	// fill is the index of the pixels that the frame does not cover.
	fill       uint8
	interlaced bool
	// coded has the size of the codes, and then the blocks with the pixels.
	coded []byte
}

func uint16At(data []byte, offset int) int { return int(binary.LittleEndian.Uint16(data[offset:])) }

func readGIF(data []byte) (g gifFrame, err error) {
	const screen, descriptor, graphicControl = 13, 10, 0xf9
	if len(data) < screen {
		return g, io.ErrUnexpectedEOF
	}
	rest := g.cutPalette(data[screen:], data[10])
	for len(rest) > descriptor {
		switch rest[0] {
		case ';':
			return g, errors.New("it has no frame")
		case '!':
			if rest[1] == graphicControl && rest[3]&1 != 0 {
				g.fill = rest[6] // the transparent one
			}
			_, rest = cutBlocks(rest[2:])
		case ',':
			corner := image.Pt(uint16At(rest, 1), uint16At(rest, 3))
			g.bounds = image.Rectangle{corner, corner.Add(image.Pt(uint16At(rest, 5), uint16At(rest, 7)))}
			g.canvas = image.Pt(max(uint16At(data, 6), g.bounds.Max.X), max(uint16At(data, 8), g.bounds.Max.Y))
			g.interlaced = rest[9]&0x40 != 0
			g.coded = g.cutPalette(rest[descriptor:], rest[9])
			if len(g.coded) == 0 {
				return g, io.ErrUnexpectedEOF
			}
			return g, nil
		default:
			rest = rest[1:]
		}
	}
	return g, io.ErrUnexpectedEOF
}

// cutPalette takes the palette that flags may announce.
func (g *gifFrame) cutPalette(data []byte, flags byte) (rest []byte) {
	if flags&0x80 == 0 {
		return data
	}
	size := min(3<<(flags&7+1), len(data))
	g.colors = data[:size]
	return data[size:]
}

// cutBlocks joins blocks that each start with their length, up to an empty one.
func cutBlocks(data []byte) (joined, rest []byte) {
	for len(data) > 0 && data[0] != 0 {
		end := min(1+int(data[0]), len(data))
		joined, data = append(joined, data[1:end]...), data[end:]
	}
	return joined, data[min(1, len(data)):]
}

func openGIF(f *File) error {
	g, err := readGIF(f.data)
	f.canvas = g.canvas
	return err
}

func decodeGIF(ctx context.Context, f *File) (Image, error) {
	g, err := readGIF(f.data)
	if err != nil {
		return Image{}, err
	}
	packed, _ := cutBlocks(g.coded[1:])
	pixels := lzw.NewReader(contextReader{ctx, bytes.NewReader(packed)}, lzw.LSB, int(g.coded[0]))
	defer pixels.Close()
	indexes := bytes.Repeat([]byte{g.fill}, g.canvas.X*g.canvas.Y)
	// A pass has its first row, and the step to the next.
	passes := [][2]int{{0, 1}}
	if g.interlaced {
		passes = [][2]int{{0, 8}, {4, 8}, {2, 4}, {1, 2}}
	}
	for _, pass := range passes {
		for y := g.bounds.Min.Y + pass[0]; y < g.bounds.Max.Y; y += pass[1] {
			if _, err := io.ReadFull(pixels, indexes[y*g.canvas.X:][g.bounds.Min.X:g.bounds.Max.X]); err != nil {
				return Image{}, err
			}
		}
	}
	if g.colors == nil {
		return Image{Width: g.canvas.X, Height: g.canvas.Y, Planes: [][]uint8{indexes}}, nil
	}
	var colors palette
	for i, level := range g.colors {
		colors[i%3][i/3] = level
	}
	return colors.apply(indexes, g.canvas.X, g.canvas), nil
}
