package onnxfile

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	windowSize = 32 << 10
	// maxHeader is the longest tag and length, or tag and number.
	maxHeader = 20
	// maxDepth bounds the nesting of messages. It is protobuf's own limit.
	maxDepth = 100
	// maxKept bounds the memory spent on names and labels, each charged keptOverhead beyond its text.
	maxKept      = 64 << 20
	keptOverhead = 64
)

var errMalformed = errors.New("not an ONNX file, or one that is damaged or cut short")

// source reads a protobuf file through a small window, so that fields nobody
// looks into cost nothing. After the first error every message appears empty.
type source struct {
	file   io.ReaderAt
	size   int64
	window []byte
	start  int64 // where window begins in the file
	kept   int64
	err    error
}

// field is one protobuf field. The file itself is a field that holds the model.
type field struct {
	source *source
	number protowire.Number
	kind   protowire.Type
	// varint is the value of a number, and start and end enclose that of a string or message.
	varint     uint64
	start, end int64
	depth      int
}

func openMessage(file io.ReaderAt, size int64) field {
	return field{source: &source{file: file, size: size, window: make([]byte, 0, windowSize)}, end: size}
}

func (s *source) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// peek returns at most windowSize bytes of the file, which are valid until the next call.
func (s *source) peek(start, end int64) []byte {
	if start < s.start || end > s.start+int64(len(s.window)) {
		s.start, s.window = start, s.window[:min(windowSize, s.size-start)]
		if n, err := s.file.ReadAt(s.window, start); n < len(s.window) {
			s.fail(err)
		}
	}
	return s.window[start-s.start : end-s.start]
}

// keep accounts for one value that is held in memory, and reports whether there is room for it.
func (s *source) keep(size int64) bool {
	s.kept += size + keptOverhead
	if s.kept > maxKept {
		s.fail(fmt.Errorf("its names and class labels take more than the limit of %d MiB", maxKept>>20))
	}
	return s.err == nil
}

// fields yields the fields of the message that f holds.
func (f field) fields() iter.Seq[field] {
	return func(yield func(field) bool) {
		if f.depth > maxDepth {
			f.source.fail(fmt.Errorf("%w: it is nested more than %d deep", errMalformed, maxDepth))
		}
		for at := f.start; at < f.end; {
			child, ok := f.childAt(at)
			if !ok {
				f.source.fail(fmt.Errorf("%w (at byte %d of %d)", errMalformed, at, f.source.size))
			}
			if f.source.err != nil || !yield(child) {
				return
			}
			at = child.end
		}
	}
}

func (f field) childAt(at int64) (field, bool) {
	header := f.source.peek(at, min(at+maxHeader, f.end))
	number, kind, tagSize := protowire.ConsumeTag(header)
	if tagSize < 0 {
		return field{}, false
	}
	child := field{source: f.source, number: number, kind: kind, depth: f.depth + 1}
	size := -1 // groups are not used by ONNX
	switch kind {
	case protowire.VarintType, protowire.BytesType:
		child.varint, size = protowire.ConsumeVarint(header[tagSize:])
	case protowire.Fixed32Type, protowire.Fixed64Type:
		size = protowire.ConsumeFieldValue(number, kind, header[tagSize:])
	}
	child.start = at + int64(tagSize+size)
	child.end = child.start
	if size < 0 || kind == protowire.BytesType && child.varint > uint64(f.end-child.start) {
		return field{}, false
	}
	if kind == protowire.BytesType {
		child.end += int64(child.varint)
	}
	return child, true
}

// all yields the fields with one number.
func (f field) all(number protowire.Number) iter.Seq[field] {
	return func(yield func(field) bool) {
		for child := range f.fields() {
			if child.number == number && !yield(child) {
				return
			}
		}
	}
}

// find returns the first field with the number, or else an empty one.
func (f field) find(number protowire.Number) (field, bool) {
	for child := range f.all(number) {
		return child, true
	}
	return field{source: f.source}, false
}

// get is find for callers to whom an absent field is the same as an empty one.
func (f field) get(number protowire.Number) field {
	child, _ := f.find(number)
	return child
}

// is compares a string field with a short text.
func (f field) is(text string) bool {
	return f.end-f.start == int64(len(text)) && string(f.source.peek(f.start, f.end)) == text
}

func (f field) text() string {
	if !f.source.keep(f.end - f.start) {
		return ""
	}
	text := make([]byte, 0, f.end-f.start)
	for at := f.start; at < f.end; at += windowSize {
		text = append(text, f.source.peek(at, min(at+windowSize, f.end))...)
	}
	return string(text)
}

// appendInts adds the values of one field of a repeated int64, which may be packed.
func (f field) appendInts(values []int64) []int64 {
	if f.kind == protowire.VarintType && f.source.keep(0) {
		return append(values, int64(f.varint))
	}
	for at := f.start; at < f.end && f.source.keep(0); {
		value, size := protowire.ConsumeVarint(f.source.peek(at, min(at+maxHeader, f.end)))
		if size < 0 {
			f.source.fail(errMalformed)
			break
		}
		values, at = append(values, int64(value)), at+int64(size)
	}
	return values
}
