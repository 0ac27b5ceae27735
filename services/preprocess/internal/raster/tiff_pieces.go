package raster

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/image/tiff/lzw"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/jpegdec"
)

const (
	compressionNone       = 1
	compressionFax3       = 3
	compressionFax4       = 4
	compressionLZW        = 5
	compressionJPEG       = 7
	compressionDeflate    = 8
	compressionPackBits   = 32773
	compressionOldDeflate = 32946
	compressionZstd       = 50000

	maxZstdWindow = 128 << 20
)

// readPiece fills an area of m's planes, from the given one on.
func (p *page) readPiece(ctx context.Context, index int, m Image, area image.Rectangle, plane int) error {
	if index >= len(p.offsets) || p.offsets[index] > len(p.data) {
		return io.ErrUnexpectedEOF
	}
	packed := p.data[p.offsets[index]:]
	if p.compression != compressionNone && index < len(p.sizes) {
		if p.sizes[index] > len(packed) {
			return io.ErrUnexpectedEOF
		}
		packed = packed[:p.sizes[index]]
	}
	if p.compression == compressionJPEG {
		return p.readJPEG(ctx, packed, m, area, plane)
	}
	rows, err := p.unpack(ctx, packed)
	if err != nil {
		return err
	}
	defer rows.Close()
	stored := make([]byte, ceilDiv(p.piece.X*p.inPiece*p.depth, 8))
	for y := area.Min.Y; y < area.Max.Y; y++ {
		if _, err := io.ReadFull(rows, stored); err != nil {
			return err
		}
		p.undoPredictor(stored)
		for channel := range min(p.inPiece, p.channels) {
			p.readRow(m.row(plane+channel, y)[area.Min.X:area.Max.X], stored, channel)
		}
	}
	return ctx.Err()
}

// lowBitFirst reverses the bits of each byte.
type lowBitFirst struct{ io.Reader }

func (r lowBitFirst) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	for i, b := range into[:n] {
		into[i] = bits.Reverse8(b)
	}
	return n, err
}

func (p *page) unpack(ctx context.Context, packed []byte) (io.ReadCloser, error) {
	var source io.Reader = contextReader{ctx, bytes.NewReader(packed)}
	if p.reversed {
		source = lowBitFirst{source}
	}
	switch p.compression {
	case compressionNone:
		return io.NopCloser(source), nil
	case compressionLZW:
		return lzw.NewReader(source, lzw.MSB, 8), nil
	case compressionDeflate, compressionOldDeflate:
		return zlib.NewReader(source)
	case compressionPackBits:
		return io.NopCloser(&packBits{source: source}), nil
	case compressionZstd:
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return nil, fmt.Errorf("unsupported feature: compression %d", p.compression)
	}
}

// packBits reads runs that each start with a signed byte n: n+1 plain bytes, or one byte that stands 1-n times.
type packBits struct {
	source io.Reader
	run    []byte
	buffer [128]byte
}

func (r *packBits) Read(into []byte) (n int, err error) {
	for len(r.run) == 0 && err == nil {
		if _, err := io.ReadFull(r.source, r.buffer[:1]); err != nil {
			return 0, err
		}
		if count := int(int8(r.buffer[0])); count >= 0 {
			r.run = r.buffer[:count+1]
			_, err = io.ReadFull(r.source, r.run)
		} else if count > -128 {
			r.run = r.buffer[:1-count]
			_, err = io.ReadFull(r.source, r.run[:1])
			for i := range r.run {
				r.run[i] = r.run[0]
			}
		}
	}
	if err != nil {
		return 0, err
	}
	n = copy(into, r.run)
	r.run = r.run[n:]
	return n, nil
}

// undoPredictor adds to each sample the one on its left, where the file has stored their difference.
func (p *page) undoPredictor(row []byte) {
	const whole, floating = 2, 3
	if p.predictor != whole && p.predictor != floating || p.compression == compressionNone || p.compression == compressionPackBits || p.depth < 8 {
		return
	}
	size := p.depth / 8
	if p.predictor == floating {
		size = 1
	}
	for i, step := size*p.inPiece, size*p.inPiece; i < len(row); i += size {
		switch size {
		case 1:
			row[i] += row[i-step]
		case 2:
			p.order.PutUint16(row[i:], p.order.Uint16(row[i:])+p.order.Uint16(row[i-step:]))
		default:
			p.order.PutUint32(row[i:], p.order.Uint32(row[i:])+p.order.Uint32(row[i-step:]))
		}
	}
	if p.predictor == floating && p.depth == 32 {
		// The row has the highest bytes of all its floats first, then the next, and so on.
		apart, n := bytes.Clone(row), len(row)/4
		for i := range n {
			p.order.PutUint32(row[4*i:], binary.BigEndian.Uint32([]byte{apart[i], apart[n+i], apart[2*n+i], apart[3*n+i]}))
		}
	}
}

// readJPEG reads a piece that is a JPEG file, whose tables may be shared with the others.
func (p *page) readJPEG(ctx context.Context, packed []byte, m Image, area image.Rectangle, plane int) error {
	if tables, _ := p.content(tagJPEGTables); len(tables) > 4 && len(packed) > 2 {
		packed = slices.Concat(tables[:len(tables)-2], packed[2:]) // Without the end of the one, and the start of the other.
	}
	size, err := jpegdec.Size(packed)
	if err != nil {
		return err
	}
	if size.X < area.Dx() || size.Y < area.Dy() || size.X > p.piece.X || size.Y > p.piece.Y {
		return errors.New("a JPEG in it has another size than its strip or tile")
	}
	decoded, err := jpegdec.Decode(ctx, packed)
	if err != nil {
		return err
	}
	if len(decoded.Planes) != p.inPiece {
		return errors.New("a JPEG in it has other channels than the image")
	}
	// The tags say how colours are coded, whatever the JPEG does.
	decoded.Colors = jpegdec.RGB
	if p.photometric == photometricYCbCr && p.inPiece == 3 {
		decoded.Colors = jpegdec.YCbCr
	}
	piece := fullSize(decoded)
	for channel := range min(p.inPiece, p.channels) {
		for y := range area.Dy() {
			copy(m.row(plane+channel, area.Min.Y+y)[area.Min.X:area.Max.X], piece.row(channel, y))
		}
	}
	return nil
}
