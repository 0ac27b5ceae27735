package raster

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/png"
	"io"
	"iter"
)

const (
	pngSignature = "\x89PNG\r\n\x1a\n"
	// pngHeader is where the content of the first chunk starts, and pngHeaderSize its length.
	pngHeader, pngHeaderSize = 16, 13
)

// pngChunks yields each chunk's name and content together, and its checksum. Both may be cut short in the last.
func pngChunks(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(chunk, checksum []byte) bool) {
		for rest := data[len(pngSignature):]; len(rest) >= 8; {
			end := min(8+int(binary.BigEndian.Uint32(rest)), len(rest))
			next := min(end+4, len(rest))
			if !yield(rest[4:end], rest[end:next]) {
				return
			}
			rest = rest[next:]
		}
	}
}

func openPNG(f *File) error {
	if len(f.data) < pngHeader+pngHeaderSize {
		return io.ErrUnexpectedEOF
	}
	if !has(f.data, pngHeader-4, "IHDR") {
		return errors.New("it does not start with its header")
	}
	f.canvas = image.Pt(int(int32(binary.BigEndian.Uint32(f.data[pngHeader:]))), int(int32(binary.BigEndian.Uint32(f.data[pngHeader+4:]))))
	for chunk := range pngChunks(f.data) {
		if has(chunk, 0, "eXIf") {
			f.orientation = exifOrientation(chunk[4:])
			break
		}
	}
	return nil
}

func decodePNG(ctx context.Context, f *File) (Image, error) {
	m, err := f.decodeWith(ctx, png.Decode, f.data)
	if err == nil || ctx.Err() != nil {
		return m, err
	}
	mended, err := mendPNG(ctx, f.data, f.canvas)
	if err != nil {
		return Image{}, err
	}
	return f.decodeWith(ctx, png.Decode, mended)
}

// mendPNG writes a file again with only what its colours need. Go's decoder holds a file to every rule. Pillow
// checks the chunks before the pixels, in any order, and stops reading as soon as it has the last row.
func mendPNG(ctx context.Context, data []byte, size image.Point) ([]byte, error) {
	const paletted, paletteSize = 3, 3 * 256
	header := data[pngHeader:][:pngHeaderSize]
	var colors, packed []byte
	for chunk, checksum := range pngChunks(data) {
		switch {
		case has(chunk, 0, "IDAT"):
			packed = append(packed, chunk[4:]...)
		case packed != nil:
		case len(checksum) < 4:
			return nil, io.ErrUnexpectedEOF
		case binary.BigEndian.Uint32(checksum) != crc32.ChecksumIEEE(chunk):
			return nil, fmt.Errorf("its chunk %q has a wrong checksum", chunk[:4])
		case has(chunk, 0, "PLTE"):
			colors = chunk[4:]
		}
	}
	rows, err := zlib.NewReader(contextReader{ctx, bytes.NewReader(packed)})
	if err != nil {
		return nil, err
	}
	var stored bytes.Buffer
	repacker, _ := zlib.NewWriterLevel(&stored, zlib.NoCompression) // The level is valid.
	if _, err := io.CopyN(repacker, rows, pngRowBytes(header, size)); err != nil {
		return nil, err
	}
	if err := repacker.Close(); err != nil {
		return nil, err
	}
	mended := appendPNGChunk([]byte(pngSignature), "IHDR", header)
	if header[9] == paletted {
		mended = appendPNGChunk(mended, "PLTE", append(bytes.Clone(colors), make([]byte, paletteSize)...)[:3<<min(header[8], 8)])
	}
	return appendPNGChunk(appendPNGChunk(mended, "IDAT", stored.Bytes()), "IEND", nil), nil
}

// pngRowBytes is the size of all rows, each with the byte that names its filter.
func pngRowBytes(header []byte, size image.Point) (total int64) {
	bits := int(min(header[8], 16)) * map[byte]int{0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[header[9]]
	// A pass has its first column and row, and the steps to the next.
	passes := [][4]int{{0, 0, 1, 1}}
	if header[12] != 0 {
		passes = [][4]int{{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4}, {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}}
	}
	for _, pass := range passes {
		if width, height := ceilDiv(size.X-pass[0], pass[2]), ceilDiv(size.Y-pass[1], pass[3]); width > 0 {
			total += int64(height) * int64(1+ceilDiv(width*bits, 8))
		}
	}
	return total
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func appendPNGChunk(data []byte, name string, content []byte) []byte {
	data = binary.BigEndian.AppendUint32(data, uint32(len(content)))
	start := len(data)
	data = append(append(data, name...), content...)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[start:]))
}
