package raster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"math"
	"slices"

	"golang.org/x/image/tiff"
)

// What the samples of a TIFF mean, and what kind of number each is.
const (
	photometricNegative = 0
	photometricGray     = 1
	photometricRGB      = 2
	photometricPalette  = 3
	photometricInk      = 5
	photometricYCbCr    = 6

	formatSigned = 2
	formatFloat  = 3
)

const (
	maxSamples = 8
	// A tile may reach beyond the image, by no more than the image's own size or this.
	tileAllowance = 1024
)

// page is the first image of a TIFF. Its pixels lie in pieces, strips or tiles, that are each compressed by themselves.
// Go's decoder lacks most layouts, and reads only faxes here.
type page struct {
	*directory
	size, piece              image.Point
	offsets, sizes           []int
	compression, photometric int
	depth, format, predictor int
	// samples counts those of a pixel, inPiece those of them that one piece holds, and channels those that are used.
	samples, inPiece, channels int
	// reversed means that each stored byte has its lowest bit first.
	reversed bool
}

func readPage(data []byte) (*page, error) {
	d := readDirectory(data)
	p := &page{
		directory: d, size: image.Pt(int(int32(d.number(tagWidth, 0))), int(int32(d.number(tagHeight, 0)))),
		compression: d.number(tagCompression, compressionNone), photometric: d.number(tagPhotometric, photometricNegative),
		depth: d.number(tagBitsPerSample, 1), format: d.number(tagSampleFormat, 1), predictor: d.number(tagPredictor, 1),
		samples: d.number(tagSamplesPerPixel, 1), offsets: d.numbers(tagStripOffsets), sizes: d.numbers(tagStripSizes),
	}
	p.piece = image.Pt(p.size.X, min(d.number(tagRowsPerStrip, p.size.Y), p.size.Y))
	if width := d.number(tagTileWidth, 0); width > 0 {
		p.piece, p.offsets, p.sizes = image.Pt(width, d.number(tagTileHeight, 0)), d.numbers(tagTileOffsets), d.numbers(tagTileSizes)
	}
	p.inPiece, p.reversed = p.samples, d.number(tagFillOrder, 1) == 2
	if d.number(tagPlanar, 1) == 2 {
		p.inPiece = 1
	}
	p.channels = map[int]int{
		photometricNegative: 1, photometricGray: 1, photometricPalette: 1, photometricRGB: 3, photometricYCbCr: 3, photometricInk: 4,
	}[p.photometric]
	if p.photometric == photometricRGB && p.samples > 3 && d.number(tagExtraSamples, 0) == 1 {
		p.channels = 4 // The colours are multiplied by alpha.
	}
	return p, p.check()
}

func (p *page) check() error {
	switch {
	case len(p.offsets) == 0:
		return io.ErrUnexpectedEOF
	case p.piece.X < 1 || p.piece.Y < 1 || p.piece.X > 2*max(p.size.X, tileAllowance) || p.piece.Y > 2*max(p.size.Y, tileAllowance) ||
		p.piece.X*p.piece.Y/4 > max(p.size.X*p.size.Y, tileAllowance*tileAllowance):
		return errors.New("the size of its strips or tiles does not suit the image")
	case p.channels == 0 || p.photometric == photometricYCbCr && p.compression != compressionJPEG && !slices.Equal(p.numbers(tagSubsampling), []int{1, 1}):
		return fmt.Errorf("unsupported feature: colour space %d", p.photometric)
	case p.samples < p.channels || p.samples > maxSamples || !slices.Contains([]int{1, 2, 4, 8, 16, 32}, p.depth) ||
		slices.ContainsFunc(p.numbers(tagBitsPerSample), func(depth int) bool { return depth != p.depth }) ||
		p.format == formatFloat && p.depth != 32 || p.depth == 32 && p.samples > 1 || p.photometric == photometricPalette && p.depth > 8:
		return fmt.Errorf("unsupported feature: %d samples of %d bits in format %d", p.samples, p.depth, p.format)
	}
	return nil
}

func openTIFF(f *File) error {
	p, err := readPage(f.data)
	f.canvas, f.orientation = p.size, orientation(p.number(tagOrientation, 0))
	return err
}

func decodeTIFF(ctx context.Context, f *File) (Image, error) {
	p, err := readPage(f.data)
	if err != nil {
		return Image{}, err
	}
	if p.compression == compressionFax3 || p.compression == compressionFax4 {
		// The decoder reads the tags again, and must not find a larger size in a second tag.
		config, err := tiff.DecodeConfig(contextReader{ctx, bytes.NewReader(f.data)})
		if err != nil || image.Pt(config.Width, config.Height) != p.size {
			return Image{}, errors.Join(errors.New("its tags are not valid"), err)
		}
		// It takes a fax's background for white, whatever the file says.
		f.negative = p.photometric == photometricGray
		return f.decodeWith(ctx, tiff.Decode, f.data)
	}
	m := newImage(p.size.X, p.size.Y, p.channels)
	across, down := ceilDiv(p.size.X, p.piece.X), ceilDiv(p.size.Y, p.piece.Y)
	for i := range across * down * ceilDiv(p.channels, p.inPiece) {
		corner := image.Pt(i%across*p.piece.X, i/across%down*p.piece.Y)
		area := image.Rectangle{corner, corner.Add(p.piece)}.Intersect(image.Rectangle{Max: p.size})
		if err := p.readPiece(ctx, i, m, area, i/(across*down)); err != nil {
			return Image{}, err
		}
	}
	return p.colors(m)
}

// colors turns the planes as they were stored into grey or RGB.
func (p *page) colors(m Image) (Image, error) {
	switch {
	case p.photometric == photometricPalette:
		var colors palette
		levels, count := p.numbers(tagColorMap), 1<<p.depth
		if len(levels) < 3*count {
			return Image{}, errors.New("its palette is too short")
		}
		for i, level := range levels[:3*count] {
			colors[i/count][i%count] = uint8(level >> 8)
		}
		return colors.apply(m.Planes[0], m.Width, p.size), nil
	case p.photometric == photometricNegative && p.depth <= 16:
		invert(m.Planes...)
	case p.photometric == photometricInk:
		return fromInks(m), nil
	case p.photometric == photometricYCbCr && (p.compression != compressionJPEG || p.inPiece == 1):
		rgb := newImage(m.Width, m.Height, 3)
		jfifMatrix.ToRGB(rgb.Planes[0], rgb.Planes[1], rgb.Planes[2], m.Planes[0], m.Planes[1], m.Planes[2])
		return rgb, nil
	case p.channels == 4:
		return withoutAlpha(m), nil
	}
	return m, nil
}

// readRow brings one channel of a stored row to 8 bits. Signed and 32-bit samples have no agreed range, and are clipped as Pillow clips them.
func (p *page) readRow(dst, stored []byte, channel int) {
	if p.depth == 8 {
		gather(dst, stored, channel, p.inPiece)
		return
	}
	for x := range dst {
		switch i := x*p.inPiece + channel; {
		case p.depth < 8 && p.photometric == photometricPalette:
			dst[x] = packedAt(stored, i, p.depth)
		case p.depth < 8:
			dst[x] = packedAt(stored, i, p.depth) * uint8(255/(int(1)<<p.depth-1))
		case p.depth == 16 && p.format == formatSigned:
			dst[x] = clamp8(int32(int16(p.order.Uint16(stored[2*i:]))))
		case p.depth == 16:
			dst[x] = uint8(p.order.Uint16(stored[2*i:]) >> 8)
		case p.format != formatFloat:
			dst[x] = clamp8(int32(p.order.Uint32(stored[4*i:])))
		default:
			if level := math.Float32frombits(p.order.Uint32(stored[4*i:])); level > 0 {
				dst[x] = uint8(min(level, 255))
			}
		}
	}
}
