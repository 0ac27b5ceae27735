// Package jpegdec decodes baseline and progressive JPEG files of 8 bits, to libjpeg's samples
// and several times as fast as image/jpeg. The format is that of ITU-T T.81.
//
// Cameras and editors break its rules in many ways, and people judge a file by whether libjpeg
// opens it. So this package passes over the faults that libjpeg passes over, with the same result.
package jpegdec

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
)

// The second bytes of markers.
const (
	temporary        = 0x01
	baselineFrame    = 0xc0
	extendedFrame    = 0xc1
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	arithmeticTables = 0xcc
	lastFrame        = 0xcf
	firstRestart     = 0xd0
	lastRestart      = 0xd7
	endOfImage       = 0xd9
	startOfScan      = 0xda
	quantTables      = 0xdb
	lineCount        = 0xdc
	restartInterval  = 0xdd
	firstApplication = 0xe0
	adobe            = 0xee
	lastApplication  = 0xef
	comment          = 0xfe
)

// maxScans bounds the passes over an image, each of which can cost much time for few bytes. Encoders write about ten.
const maxScans = 256

// Colors says what the planes of an image hold.
type Colors int

// The kinds of Colors. CMYK and YCCK are stored inverted, as Adobe's programs write them.
const (
	Gray Colors = iota
	YCbCr
	RGB
	CMYK
	YCCK
)

// Image is a decoded file, before its planes are brought to one size.
type Image struct {
	Size   image.Point
	Colors Colors
	Planes []Plane
}

// Plane is the samples of one component.
type Plane struct {
	Samples []uint8
	Stride  int
	// Covers is the pixels that one sample stands for.
	Covers image.Point
}

type decoder struct {
	// rest is the part of the file that has not been read.
	rest []byte

	frame
	// steps are the quantisation tables, in zigzag order.
	steps  [4]*[64]uint16
	dc, ac [4]*huffman
	// interval is the number of units between restart markers, or 0 if there are none.
	interval int
	scans    int
	bits     bitReader
	// These record the segments that say how colours are coded.
	jfif, adobe bool
	transform   byte
}

// Size reads the header alone.
func Size(data []byte) (image.Point, error) {
	d := decoder{rest: bytes.TrimPrefix(data, []byte("\xff\xd8"))}
	for d.components == nil {
		marker, body, err := d.next()
		if err == nil && (marker == startOfScan || marker == endOfImage) {
			err = errors.New("it has no frame header")
		}
		if err == nil && marker != huffmanTables && marker != quantTables {
			err = d.segment(marker, body)
		}
		if err != nil {
			return image.Point{}, err
		}
	}
	return d.size, nil
}

// Decode takes memory in proportion to Size, so check that first. It gives up once ctx ends.
func Decode(ctx context.Context, data []byte) (Image, error) {
	d := decoder{rest: bytes.TrimPrefix(data, []byte("\xff\xd8"))}
	for ctx.Err() == nil {
		marker, body, err := d.next()
		switch {
		case err != nil:
		case marker == endOfImage:
			return d.finish(ctx)
		case marker == startOfScan:
			err = d.readScan(ctx, body)
			if err == nil && !d.buffered {
				return d.finish(ctx) // The one scan has brought everything, so the rest of the file does not matter.
			}
		default:
			err = d.segment(marker, body)
		}
		if err != nil {
			return Image{}, err
		}
	}
	return Image{}, ctx.Err()
}

// peekMarker skips whatever comes before the next marker, and returns that, or 0 at the end of the file.
func (d *decoder) peekMarker() byte {
	for ; len(d.rest) >= 2; d.rest = d.rest[1:] {
		if d.rest[0] == 0xff && d.rest[1] != 0xff && d.rest[1] != 0 {
			return d.rest[1]
		}
	}
	return 0
}

func isRestart(marker byte) bool { return marker >= firstRestart && marker <= lastRestart }

// next reads a segment, or the marker that ends the image.
func (d *decoder) next() (marker byte, body []byte, err error) {
	for marker = d.peekMarker(); isRestart(marker) || marker == temporary; marker = d.peekMarker() {
		d.rest = d.rest[2:]
	}
	if marker == endOfImage {
		return marker, nil, nil
	}
	if marker == 0 || len(d.rest) < 4 {
		return 0, nil, io.ErrUnexpectedEOF
	}
	end := 2 + max(int(binary.BigEndian.Uint16(d.rest[2:])), 2)
	if end > len(d.rest) {
		return 0, nil, io.ErrUnexpectedEOF
	}
	body, d.rest = d.rest[4:end], d.rest[end:]
	return marker, body, nil
}

// segment reads any segment but a scan.
func (d *decoder) segment(marker byte, body []byte) error {
	const transform = 11
	ok := true
	switch {
	case marker == baselineFrame, marker == extendedFrame, marker == progressiveFrame:
		return d.readFrame(body, marker == progressiveFrame)
	case marker == quantTables:
		ok = d.readSteps(body)
	case marker == huffmanTables:
		ok = d.readHuffman(body)
	case marker == restartInterval && len(body) == 2:
		d.interval = int(binary.BigEndian.Uint16(body))
	case marker == firstApplication && bytes.HasPrefix(body, []byte("JFIF\x00")):
		d.jfif = true
	case marker == adobe && len(body) > transform && bytes.HasPrefix(body, []byte("Adobe")):
		d.adobe, d.transform = true, body[transform]
	case marker > progressiveFrame && marker <= lastFrame && marker != arithmeticTables:
		return errors.New("unsupported feature: arithmetic, lossless or hierarchical coding")
	default:
		ok = marker == comment || marker == lineCount || marker == arithmeticTables || marker >= firstApplication && marker <= lastApplication
	}
	if !ok {
		return fmt.Errorf("its segment %#x is not valid", marker)
	}
	return nil
}

func (d *decoder) readSteps(body []byte) bool {
	for len(body) > 0 {
		wide, id := nibbles(body[0])
		end := 1 + 64*(1+wide)
		if wide > 1 || id >= len(d.steps) || end > len(body) {
			return false
		}
		steps := new([64]uint16)
		for k := range steps {
			if wide == 1 {
				steps[k] = binary.BigEndian.Uint16(body[1+2*k:])
			} else {
				steps[k] = uint16(body[1+k])
			}
		}
		d.steps[id], body = steps, body[end:]
	}
	return true
}

func (d *decoder) readHuffman(body []byte) bool {
	for len(body) > 0 {
		class, id := nibbles(body[0])
		table, rest, ok := newHuffman(body[1:])
		if !ok || class > 1 || id >= len(d.dc) {
			return false
		}
		if class == 0 {
			d.dc[id] = table
		} else {
			d.ac[id] = table
		}
		body = rest
	}
	return true
}

func nibbles(b byte) (high, low int) { return int(b >> 4), int(b & 15) }
