package codec

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/text/encoding/unicode"
)

const byteOrderMark = "\ufeff"

// jsonText returns a body that may be JSON as UTF-8 with no byte order mark.
// Windows tools add the mark, and PowerShell writes UTF-16.
func jsonText(body []byte) []byte {
	var endianness unicode.Endianness
	switch {
	case opensInUTF16(body, binary.LittleEndian):
		endianness = unicode.LittleEndian
	case opensInUTF16(body, binary.BigEndian):
		endianness = unicode.BigEndian
	default:
		return bytes.TrimPrefix(body, []byte(byteOrderMark))
	}
	text, err := unicode.UTF16(endianness, unicode.UseBOM).NewDecoder().Bytes(body)
	if err != nil {
		return body
	}
	return text
}

// opensInUTF16 reports whether body starts an array or object in UTF-16. It
// keeps binary files that happen to start like a byte order mark from being converted.
func opensInUTF16(body []byte, order binary.ByteOrder) bool {
	for ; len(body) >= 2; body = body[2:] {
		switch order.Uint16(body) {
		case '{', '[':
			return true
		case '\ufeff', ' ', '\t', '\r', '\n':
		default:
			return false
		}
	}
	return false
}
