package raster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"strings"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
	"golang.org/x/image/webp"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/jpegdec"
)

// format is one kind of image file.
type format struct {
	name   string
	config func(io.Reader) (image.Config, error)
	decode func(io.Reader) (image.Image, error)
	// prepare reads the file's metadata, and works around the decoder's limits. It may be nil.
	prepare func(*File) error
}

func formatOf(data []byte) (format, bool) {
	switch {
	case has(data, 0, "\xff\xd8\xff"):
		return format{"JPEG", jpeg.DecodeConfig, jpeg.Decode, prepareJPEG}, true
	case has(data, 0, pngSignature):
		return format{"PNG", png.DecodeConfig, png.Decode, preparePNG}, true
	case has(data, 0, "RIFF") && has(data, 8, "WEBP"):
		return format{"WebP", webp.DecodeConfig, webp.Decode, prepareWebP}, true
	case has(data, 0, "GIF87a"), has(data, 0, "GIF89a"):
		return format{"GIF", gif.DecodeConfig, gif.Decode, prepareGIF}, true
	case has(data, 0, "BM") && has(data, 15, "\x00\x00\x00"):
		return format{"BMP", bmp.DecodeConfig, bmp.Decode, nil}, true
	case has(data, 0, "II*\x00"), has(data, 0, "MM\x00*"):
		return format{"TIFF", tiff.DecodeConfig, tiff.Decode, prepareTIFF}, true
	default:
		return format{}, false
	}
}

func has(data []byte, offset int, text string) bool {
	return len(data) >= offset+len(text) && string(data[offset:offset+len(text)]) == text
}

// File is an image whose header has been read.
type File struct {
	format      format
	data        []byte
	orientation orientation
	// canvas is the size before turning. The first frame of an animation may cover only part of it.
	canvas image.Point
	// shift is added to the position that the decoder gives the frame.
	shift image.Point
	// video marks YCbCr as WebP has it, with luma from 16 to 235.
	video bool
	// inks marks a CMYK image that the decoder takes for NRGBA.
	inks bool
	// negative marks a grey image that the decoder returns with black and white exchanged.
	negative bool
}

// Open reads the header of an image, and decodes no pixels. It keeps data and never
// changes it. Errors, here and from Decode, continue a sentence that names the image.
func Open(data []byte) (file *File, err error) {
	format, ok := formatOf(data)
	if !ok {
		return nil, fmt.Errorf("%s; send the bytes of a JPEG, PNG, WebP, GIF, BMP or TIFF file", describe(data))
	}
	f := &File{format: format, data: data}
	defer f.explain(&err)
	if format.prepare != nil {
		if err := format.prepare(f); err != nil {
			return nil, err
		}
	}
	config, err := format.config(bytes.NewReader(f.data))
	if err != nil {
		return nil, err
	}
	if config.Width < 1 || config.Height < 1 {
		return nil, errors.New("it has no pixels")
	}
	frame := image.Pt(config.Width, config.Height).Add(f.shift)
	f.canvas = image.Pt(max(f.canvas.X, frame.X), max(f.canvas.Y, frame.Y))
	return f, nil
}

// Size returns the size of the image that Decode would make.
func (f *File) Size() (width, height int) {
	if f.orientation.transposes() {
		return f.canvas.Y, f.canvas.X
	}
	return f.canvas.X, f.canvas.Y
}

// Decode returns the first frame or page, upright and without its alpha channel.
// It takes memory in proportion to Size, so check that first. It gives up once ctx ends.
func (f *File) Decode(ctx context.Context) (m Image, err error) {
	defer f.explain(&err)
	decoded, err := f.decode(ctx)
	if err != nil {
		return Image{}, err
	}
	corner := decoded.Bounds().Min.Add(f.shift)
	return f.planes(decoded).Place(f.canvas.X, f.canvas.Y, corner.X, corner.Y, 0).upright(f.orientation), nil
}

func (f *File) decode(ctx context.Context) (image.Image, error) {
	if decoded, ok := jpegdec.Decode(ctx, f.data, f.canvas); ok {
		return decoded, nil
	}
	return f.format.decode(contextReader{ctx, bytes.NewReader(f.data)})
}

// explain is deferred. It words a decoder's error, or its panic, for the sender.
func (f *File) explain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
	if *err == nil {
		return
	}
	// The decoders wrap few of their errors.
	text := (*err).Error()
	mentions := func(words string) bool { return strings.Contains(text, words) }
	switch {
	case mentions("EOF"), mentions("not enough"), mentions("short Huffman data"), mentions("short chunk"):
		*err = fmt.Errorf("is a %s that is cut short or damaged (%d bytes arrived)", f.format.name, len(f.data))
	case mentions("unsupported"):
		*err = fmt.Errorf("is a kind of %s that cannot be read (%s); save it as PNG or as an ordinary JPEG", f.format.name, text)
	default:
		*err = fmt.Errorf("is a damaged %s (%s)", f.format.name, text)
	}
}

// contextReader stops a decoder at its next read after the context has ended.
type contextReader struct {
	ctx  context.Context
	data *bytes.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.data.Read(p)
}

func (r contextReader) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.data.ReadAt(p, offset)
}
