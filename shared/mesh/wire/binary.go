package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// ErrNewerFormat marks a message that is not damaged, but needs a later release.
var ErrNewerFormat = errors.New("a newer jetinfer wrote it")

var errCutShort = errors.New("the message is cut short")

func appendCount(buf []byte, n int) []byte { return binary.LittleEndian.AppendUint32(buf, uint32(n)) }

func appendText(buf []byte, text string) []byte { return append(appendCount(buf, len(text)), text...) }

func appendTensors(buf []byte, stored Stored, tensors []tensor.Tensor) []byte {
	buf = appendText(buf, stored.Name)
	if stored.Name != "" {
		return binary.LittleEndian.AppendUint64(buf, uint64(stored.Size))
	}
	return tensor.AppendBinary(buf, tensors)
}

// reader consumes a message. After the first error it returns zero values.
type reader struct {
	rest []byte
	err  error
}

func newReader(body []byte, kind byte) reader {
	switch {
	case len(body) < 2 || body[0] != kind || body[1] == 0 || body[1] > formatVersion+maxVersionsAhead:
		return reader{err: errors.New("the message is not in jetinfer's format")}
	case body[1] > formatVersion:
		return reader{err: fmt.Errorf("the message has format version %d, and this jetinfer reads %d: %w", body[1], formatVersion, ErrNewerFormat)}
	default:
		return reader{rest: body[2:]}
	}
}

// take consumes a field of a fixed, small size.
func (r *reader) take(n int) []byte {
	if !r.has(n) {
		return make([]byte, n)
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) has(n int) bool {
	if r.err == nil && n > len(r.rest) {
		r.err = errCutShort
	}
	return r.err == nil
}

func (r *reader) count() int { return int(binary.LittleEndian.Uint32(r.take(4))) }

func (r *reader) uint64() uint64 { return binary.LittleEndian.Uint64(r.take(8)) }

func (r *reader) text() string {
	if n := r.count(); r.has(n) {
		return string(r.take(n))
	}
	return ""
}

func (r *reader) name() string {
	name := r.text()
	if len(name) > MaxNameLength {
		r.err = fmt.Errorf("the message has a name of %d bytes; the limit is %d", len(name), MaxNameLength)
		return ""
	}
	return name
}

func (r *reader) tensors() (stored Stored, tensors []tensor.Tensor) {
	if name := r.name(); name != "" {
		return Stored{Name: name, Size: int64(r.uint64())}, nil
	}
	if r.err == nil {
		tensors, r.rest, r.err = tensor.CutBinary(r.rest)
	}
	return Stored{}, tensors
}

func (r *reader) finish() error {
	if r.err == nil && len(r.rest) > 0 {
		return fmt.Errorf("the message has %d bytes too many", len(r.rest))
	}
	return r.err
}
