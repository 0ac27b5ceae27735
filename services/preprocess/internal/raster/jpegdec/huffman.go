package jpegdec

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/jpeg"
	"sync"
)

const (
	longestCode = 16
	// shortCode is the length up to which a code is found in one step. Few are longer.
	shortCode = 10
	// blockBytes is more than one block can take, with 31 bits for each coefficient, plus a window.
	blockBytes = 320
)

// bitReader reads the coded data between two markers.
type bitReader struct {
	// data ends in blockBytes of zeros, so that the end needs checking only after each block.
	data []byte
	// at and end count bits.
	at, end uint
	// exhausted means that a block has read past the end. The units after its own are then left empty.
	exhausted bool
}

// load takes the data up to the next marker, less the 0 that follows each 0xff. It returns the rest.
func (r *bitReader) load(file []byte) []byte {
	if r.data == nil {
		r.data = make([]byte, 0, len(file)+blockBytes)
	}
	data := r.data[:0]
	for {
		i := bytes.IndexByte(file, 0xff)
		if i < 0 || i+1 == len(file) {
			data, file = append(data, file...), nil
			break
		}
		if file[i+1] != 0 {
			data, file = append(data, file[:i]...), file[i:]
			break
		}
		data, file = append(data, file[:i+1]...), file[i+2:]
	}
	*r = bitReader{data: append(data, make([]byte, blockBytes)...), end: 8 * uint(len(data))}
	return file
}

// window returns at least 57 bits of data from a position on, the first of them highest.
func window(data []byte, at uint) uint64 {
	return binary.BigEndian.Uint64(data[at/8:at/8+8]) << (at % 8)
}

// read takes up to 57 bits.
func (r *bitReader) read(count uint) uint64 {
	bits := window(r.data, r.at) >> (64 - count)
	r.at += count
	return bits
}

// code is a Huffman code and its meaning: skip run zeros, and read a number of size bits.
type code struct {
	// length is 0 if there is no such code. total adds size to it.
	length, total, run, size uint8
}

// number returns the signed number that follows the code, which starts a window.
func (c code) number(window uint64) int16 {
	bits := int64(window << (c.length % 64))
	// A negative number starts with 0, and has the bits of its magnitude inverted.
	negative := ^bits >> 63
	magnitude := int64(uint64(bits^negative) >> 1 >> ((63 - c.size) % 64))
	return int16(magnitude ^ negative - negative)
}

// huffman is a table of codes.
type huffman struct {
	short [1 << shortCode]code
	// long has the other codes in order. Filled up to longestCode bits, those of one length
	// lie below limits[length], and a code plus offsets[length] is its index.
	long            []code
	limits, offsets [longestCode + 1]int
}

// newHuffman reads the number of codes of each length, and then their meanings.
func newHuffman(body []byte) (h *huffman, rest []byte, ok bool) {
	if len(body) < longestCode {
		return nil, nil, false
	}
	h, rest = new(huffman), body[longestCode:]
	next := 0
	for length := 1; length <= longestCode; length++ {
		count := int(body[length-1])
		next *= 2
		if count > len(rest) || next+count > 1<<length {
			return nil, nil, false
		}
		h.limits[length], h.offsets[length] = (next+count)<<(longestCode-length), len(h.long)-next
		for _, meaning := range rest[:count] {
			h.add(next, code{length: uint8(length), total: uint8(length) + meaning&15, run: meaning >> 4, size: meaning & 15})
			next++
		}
		rest = rest[count:]
	}
	return h, rest, true
}

func (h *huffman) add(bits int, c code) {
	if c.length > shortCode {
		h.long = append(h.long, c)
		return
	}
	spare := shortCode - c.length
	for i := range 1 << spare {
		h.short[bits<<spare+i] = c
	}
}

// find returns the code that starts a window.
func (h *huffman) find(window uint64) code {
	if c := h.short[window>>(64-shortCode)]; c.length != 0 {
		return c
	}
	return h.findLong(window)
}

func (h *huffman) findLong(window uint64) code {
	bits := int(window >> (64 - longestCode))
	for length := shortCode + 1; length <= longestCode; length++ {
		if bits < h.limits[length] {
			return h.long[bits>>(longestCode-length)+h.offsets[length]]
		}
	}
	return code{length: longestCode + 1, total: longestCode + 1} // libjpeg takes a code that is not there for a zero.
}

// standardTables has those of T.81's annex K, which frames of Motion JPEG leave out. image/jpeg writes them into every file.
var standardTables = sync.OnceValue(func() *decoder {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // A buffer takes every write.
	d := &decoder{rest: file.Bytes()[2:]}
	for {
		marker, body, err := d.next()
		if err != nil {
			return d
		}
		if marker == huffmanTables {
			d.readHuffman(body)
			return d
		}
	}
})
