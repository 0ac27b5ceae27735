package raster

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
)

const exifPrefix = "Exif\x00\x00"

// Tags of TIFF, whose structure EXIF shares, and their values.
const (
	tagCompression  = 259
	compressionFax3 = 3
	compressionFax4 = 4

	tagPhotometric  = 262
	photometricGray = 1
	photometricRGB  = 2
	photometricInk  = 5

	tagOrientation     = 274
	tagSamplesPerPixel = 277

	tagPlanarConfiguration = 284
	planesSeparate         = 2

	tagExtraSamples = 338
	straightAlpha   = 2
)

const (
	entrySize = 12
	typeShort = 3
	typeLong  = 4
)

// directory is the first list of tags in a TIFF structure.
type directory struct {
	order interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
	entries [][]byte
}

// readDirectory returns the entries that are whole, which may be none.
func readDirectory(data []byte) directory {
	d := directory{order: binary.LittleEndian}
	if has(data, 0, "MM") {
		d.order = binary.BigEndian
	}
	if len(data) < 8 {
		return d
	}
	start := int(d.order.Uint32(data[4:])) + 2
	if start > len(data) {
		return d
	}
	count := min(int(d.order.Uint16(data[start-2:])), (len(data)-start)/entrySize)
	d.entries = slices.Collect(slices.Chunk(data[start:start+count*entrySize], entrySize))
	return d
}

// number returns the value of a tag that holds one whole number, or 0.
func (d *directory) number(tag uint16) int {
	for _, entry := range d.entries {
		if d.order.Uint16(entry) != tag {
			continue
		}
		switch d.order.Uint16(entry[2:]) {
		case typeShort:
			return int(d.order.Uint16(entry[8:]))
		case typeLong:
			return int(d.order.Uint32(entry[8:]))
		}
	}
	return 0
}

func (d *directory) set(tag, value uint16) {
	entry := make([]byte, entrySize)
	d.order.PutUint16(entry, tag)
	d.order.PutUint16(entry[2:], typeShort)
	d.order.PutUint32(entry[4:], 1)
	d.order.PutUint16(entry[8:], value)
	d.entries = append(slices.DeleteFunc(d.entries, func(old []byte) bool { return d.order.Uint16(old) == tag }), entry)
	slices.SortFunc(d.entries, func(a, b []byte) int { return cmp.Compare(d.order.Uint16(a), d.order.Uint16(b)) })
}

// replaceIn returns a copy of a file in which d is the only directory.
func (d *directory) replaceIn(data []byte) []byte {
	count, noNext := d.order.AppendUint16(nil, uint16(len(d.entries))), make([]byte, 4)
	replaced := slices.Concat(data, count, slices.Concat(d.entries...), noNext)
	d.order.PutUint32(replaced[4:], uint32(len(data)))
	return replaced
}

func exifOrientation(exif []byte) orientation {
	tags := readDirectory(bytes.TrimPrefix(exif, []byte(exifPrefix)))
	return orientation(tags.number(tagOrientation))
}

func prepareTIFF(f *File) error {
	tags := readDirectory(f.data)
	f.orientation = orientation(tags.number(tagOrientation))
	samples := tags.number(tagSamplesPerPixel)
	// The decoder does not look at this tag, and would misread the samples.
	if samples > 1 && tags.number(tagPlanarConfiguration) == planesSeparate {
		return errors.New("unsupported feature: a separate plane for each colour")
	}
	// The decoder takes a fax's background for white, whatever the file says.
	if compression := tags.number(tagCompression); compression == compressionFax3 || compression == compressionFax4 {
		f.negative = tags.number(tagPhotometric) == photometricGray
	}
	// The decoder knows no CMYK, but reads four samples unchanged if they are called RGBA.
	if samples == 4 && tags.number(tagPhotometric) == photometricInk {
		tags.set(tagPhotometric, photometricRGB)
		tags.set(tagExtraSamples, straightAlpha)
		f.data, f.inks = tags.replaceIn(f.data), true
	}
	return nil
}
