// Package jpegdec decodes the ordinary kinds of JPEG, to libjpeg's samples and several
// times as fast as image/jpeg. Those are baseline and progressive files of 8 bits, in grey
// or in YCbCr with chroma at full or half size. The format is that of ITU-T T.81.
//
// It declines every other file, and any that breaks a rule, without saying why. Reading
// those or finding their fault is left to image/jpeg.
package jpegdec

import (
	"bytes"
	"context"
	"encoding/binary"
	"image"
)

// The second bytes of markers.
const (
	baselineFrame    = 0xc0
	extendedFrame    = 0xc1
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	firstRestart     = 0xd0
	endOfImage       = 0xd9
	startOfScan      = 0xda
	quantTables      = 0xdb
	restartInterval  = 0xdd
	firstApplication = 0xe0
	adobe            = 0xee
	lastApplication  = 0xef
	comment          = 0xfe
)

type decoder struct {
	// rest is the part of the file that has not been read.
	rest []byte
	size image.Point

	frame
	// steps are the quantisation tables, in zigzag order.
	steps  [4]*[64]uint16
	dc, ac [4]*huffman
	// interval is the number of units between restart markers, or 0 if there are none.
	interval int
	scanned  bool
	bits     bitReader
}

// Decode returns an *image.Gray or an *image.YCbCr. It takes memory in proportion to size,
// and declines a file of any other. It also returns false once ctx has ended.
func Decode(ctx context.Context, data []byte, size image.Point) (image.Image, bool) {
	rest, ok := bytes.CutPrefix(data, []byte("\xff\xd8"))
	d := decoder{rest: rest, size: size}
	for ok && ctx.Err() == nil {
		marker := d.marker()
		if marker == endOfImage {
			return d.finish(ctx)
		}
		ok = d.segment(ctx, marker)
	}
	return nil, false
}

// marker reads a marker and the fill bytes before it. It returns 0 if none comes next.
func (d *decoder) marker() byte {
	for len(d.rest) >= 2 && d.rest[0] == 0xff {
		if marker := d.rest[1]; marker != 0xff {
			d.rest = d.rest[2:]
			return marker
		}
		d.rest = d.rest[1:]
	}
	return 0
}

// segment reads what follows a marker.
func (d *decoder) segment(ctx context.Context, marker byte) bool {
	if len(d.rest) < 2 {
		return false
	}
	length := int(binary.BigEndian.Uint16(d.rest))
	if length < 2 || length > len(d.rest) {
		return false
	}
	body := d.rest[2:length]
	d.rest = d.rest[length:]
	switch marker {
	case baselineFrame, extendedFrame, progressiveFrame:
		return d.readFrame(body, marker == progressiveFrame)
	case quantTables:
		// A later table would apply only to the components that have not begun.
		return !d.scanned && d.readSteps(body)
	case huffmanTables:
		return d.readHuffman(body)
	case restartInterval:
		if len(body) != 2 {
			return false
		}
		d.interval = int(binary.BigEndian.Uint16(body))
		return true
	case startOfScan:
		s, ok := d.readScanHeader(body)
		d.scanned = true
		return ok && d.readScan(ctx, &s)
	case adobe:
		const transform, yCbCr = 11, 1
		return len(d.components) == 1 || len(body) <= transform || !bytes.HasPrefix(body, []byte("Adobe")) || body[transform] == yCbCr
	default:
		return marker == comment || marker >= firstApplication && marker <= lastApplication
	}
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
