// Package charset turns bytes into text. They are UTF-8 unless a byte order mark or the user says otherwise.
// Nothing is guessed, since a wrong guess gives text that looks right and is not.
package charset

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// FlagAdvice follows an Error in a command that has --encoding.
const FlagAdvice = "save the file as UTF-8, or name its encoding with --encoding, such as " + examples

const examples = "windows-1252, windows-1250, shift_jis or utf-16le"

// Encoding applies to bytes that have no byte order mark. The zero value is UTF-8.
type Encoding struct {
	name string
	// named is nil for UTF-8.
	named encoding.Encoding
}

// Lookup finds an encoding by a name that browsers know. An empty name is UTF-8.
func Lookup(name string) (Encoding, error) {
	named, err := htmlindex.Get(cmp.Or(name, "utf-8"))
	if err != nil {
		return Encoding{}, fmt.Errorf("%.40q is not an encoding; use a name such as %s", name, examples)
	}
	if named == unicode.UTF8 {
		named = nil
	}
	return Encoding{name, named}, nil
}

// Name is what Lookup was given.
func (e Encoding) Name() string { return e.name }

// IsUTF8 reports whether the encoding is the default.
func (e Encoding) IsUTF8() bool { return e.named == nil }

func (e Encoding) String() string {
	if e.IsUTF8() {
		return "UTF-8"
	}
	return fmt.Sprint(e.named)
}

// decoder leaves what it cannot decode for Valid to find. Bytes that are not UTF-8 pass through.
// Other decoders put U+FFFD in the place of theirs, which UTF-8 text may hold by right, so that becomes a NUL.
func (e Encoding) decoder() transform.Transformer {
	if e.IsUTF8() {
		return unicode.BOMOverride(transform.Nop)
	}
	return unicode.BOMOverride(transform.Chain(e.named.NewDecoder(), runes.Map(func(r rune) rune {
		if r == utf8.RuneError {
			return 0
		}
		return r
	})))
}

// Reader is Convert for a stream.
func (e Encoding) Reader(source io.Reader) io.Reader { return transform.NewReader(source, e.decoder()) }

// Convert gives UTF-8 with no byte order mark, which the caller has yet to check. It may return data itself.
func (e Encoding) Convert(data []byte) []byte {
	if e.IsUTF8() && !Marked(data) {
		return data // Most request bodies come this way, and are spared a copy.
	}
	text, _, _ := transform.Bytes(e.decoder(), data) // These decoders replace, and never fail.
	return text
}

// Decode is Convert followed by Check.
func (e Encoding) Decode(data []byte) ([]byte, error) {
	text := e.Convert(data)
	return text, e.Check(text)
}

// Check returns an *Error for the first line of converted text that is not Valid. Lines end in LF, CRLF or CR.
func (e Encoding) Check(text []byte) error {
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			count := func(end string) int { return bytes.Count(text[:at], []byte(end)) }
			return &Error{Line: 1 + count("\n") + count("\r") - count("\r\n"), Encoding: e, NUL: r == 0}
		}
		at += size
	}
	return nil
}

// Convert is for formats that are always UTF-8 or marked.
func Convert(data []byte) []byte { return Encoding{}.Convert(data) }

// Decode is for formats that are always UTF-8 or marked.
func Decode(data []byte) ([]byte, error) { return Encoding{}.Decode(data) }

// Valid reports whether converted text is UTF-8 with no NUL. UTF-16 that lacks its mark shows only by its NULs.
func Valid(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// Marked reports whether data starts with a byte order mark.
func Marked(data []byte) bool {
	return bytes.HasPrefix(data, []byte("\ufeff")) || bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
}

// Error is a line that is not text. It quotes nothing, since the line may hold a secret. Callers add the remedy.
type Error struct {
	// Line counts from 1.
	Line     int
	Encoding Encoding
	NUL      bool
}

func (e *Error) Error() string {
	message := fmt.Sprintf("line %d is not %v text", e.Line, e.Encoding)
	if e.NUL && e.Encoding.IsUTF8() {
		message += ": it has a NUL, as binary data and UTF-16 without a byte order mark do"
	}
	return message
}
