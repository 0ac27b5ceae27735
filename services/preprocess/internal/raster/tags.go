package raster

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const exifPrefix = "Exif\x00\x00"

// Tags of TIFF, whose structure EXIF shares.
const (
	tagWidth           = 256
	tagHeight          = 257
	tagBitsPerSample   = 258
	tagCompression     = 259
	tagPhotometric     = 262
	tagFillOrder       = 266
	tagStripOffsets    = 273
	tagOrientation     = 274
	tagSamplesPerPixel = 277
	tagRowsPerStrip    = 278
	tagStripSizes      = 279
	tagPlanar          = 284
	tagPredictor       = 317
	tagColorMap        = 320
	tagTileWidth       = 322
	tagTileHeight      = 323
	tagTileOffsets     = 324
	tagTileSizes       = 325
	tagExtraSamples    = 338
	tagSampleFormat    = 339
	tagJPEGTables      = 347
	tagSubsampling     = 530
)

// typeSizes has the bytes of each type that holds whole numbers or plain bytes.
var typeSizes = map[int]int{1: 1, 3: 2, 4: 4, 6: 1, 7: 1, 8: 2, 9: 4, 16: 8}

// directory is the first list of tags in a TIFF structure.
type directory struct {
	data  []byte
	order binary.ByteOrder
	// word is the bytes of a count or an offset: 4, or 8 in BigTIFF.
	word    int
	entries [][]byte
}

// readDirectory returns the entries that are whole, which may be none.
func readDirectory(data []byte) *directory {
	d, countSize := &directory{data: data, order: binary.LittleEndian, word: 4}, 2
	if has(data, 0, "MM") {
		d.order = binary.BigEndian
	}
	if has(data, 2, "+\x00") || has(data, 2, "\x00+") {
		d.word, countSize = 8, 8
	}
	if len(data) < 2*d.word {
		return d
	}
	start, entrySize := d.whole(data[d.word:2*d.word])+countSize, 4+2*d.word
	if start > len(data) {
		return d
	}
	count := min(d.whole(data[start-countSize:start]), (len(data)-start)/entrySize, 1<<16)
	d.entries = slices.Collect(slices.Chunk(data[start:start+count*entrySize], entrySize))
	return d
}

// whole reads an unsigned number. It is capped far above any true one, so that sums of them cannot overflow.
func (d *directory) whole(field []byte) int {
	switch len(field) {
	case 1:
		return int(field[0])
	case 2:
		return int(d.order.Uint16(field))
	case 4:
		return int(d.order.Uint32(field))
	default:
		return int(min(d.order.Uint64(field), 1<<32))
	}
}

// content returns the bytes of a tag's values, and the size of one. It is empty for a tag that is absent or cut short.
func (d *directory) content(tag int) (content []byte, size int) {
	for _, entry := range d.entries {
		size = typeSizes[d.whole(entry[2:4])]
		if d.whole(entry[:2]) != tag || size == 0 {
			continue
		}
		length, field := size*d.whole(entry[4:4+d.word]), entry[4+d.word:]
		if length <= d.word {
			return field[:length], size
		}
		if start := d.whole(field); start+length <= len(d.data) {
			return d.data[start : start+length], size
		}
	}
	return nil, 1
}

func (d *directory) numbers(tag int) (numbers []int) {
	content, size := d.content(tag)
	for field := range slices.Chunk(content, size) {
		numbers = append(numbers, d.whole(field))
	}
	return numbers
}

// number returns the first value of a tag, or else absent.
func (d *directory) number(tag, absent int) int {
	if content, size := d.content(tag); len(content) > 0 {
		return d.whole(content[:size])
	}
	return absent
}

func exifOrientation(exif []byte) orientation {
	return orientation(readDirectory(bytes.TrimPrefix(exif, []byte(exifPrefix))).number(tagOrientation, 0))
}
