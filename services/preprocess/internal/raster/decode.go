package raster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"strings"

	"golang.org/x/image/webp"
)

// format is one kind of image file.
type format struct {
	name string
	// open reads the file's metadata, and sets its canvas.
	open   func(*File) error
	decode func(context.Context, *File) (Image, error)
}

func formatOf(data []byte) (format, bool) {
	switch {
	case has(data, 0, "\xff\xd8\xff"):
		return format{"JPEG", openJPEG, decodeJPEG}, true
	case has(data, 0, pngSignature):
		return format{"PNG", openPNG, decodePNG}, true
	case has(data, 0, "RIFF") && has(data, 8, "WEBP"):
		return format{"WebP", openWebP, func(ctx context.Context, f *File) (Image, error) { return f.decodeWith(ctx, webp.Decode, f.data) }}, true
	case has(data, 0, "GIF87a"), has(data, 0, "GIF89a"):
		return format{"GIF", openGIF, decodeGIF}, true
	case has(data, 0, "BM") && has(data, 15, "\x00\x00\x00"):
		return format{"BMP", openBMP, decodeBMP}, true
	case has(data, 0, "II*\x00"), has(data, 0, "MM\x00*"), has(data, 0, "II+\x00"), has(data, 0, "MM\x00+"):
		return format{"TIFF", openTIFF, decodeTIFF}, true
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
	// shift is where on it the decoded frame goes.
	shift image.Point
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
	if err := format.open(f); err != nil {
		return nil, err
	}
	if f.canvas.X < 1 || f.canvas.Y < 1 {
		return nil, errors.New("it has no pixels")
	}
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
	m, err = f.format.decode(ctx, f)
	if err != nil {
		return Image{}, err
	}
	return m.Place(f.canvas.X, f.canvas.Y, f.shift.X, f.shift.Y, 0).upright(f.orientation), nil
}

// decodeWith runs one of Go's decoders.
func (f *File) decodeWith(ctx context.Context, decode func(io.Reader) (image.Image, error), data []byte) (Image, error) {
	decoded, err := decode(contextReader{ctx, bytes.NewReader(data)})
	if err != nil {
		return Image{}, err
	}
	return f.planes(decoded), nil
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
	case mentions("EOF"), mentions("not enough"), mentions("short chunk"):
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
