package codec

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// scanner reads JSON, and also the bare NaN and Infinity that Python and Triton
// write, which is why no library's decoder will do.
//
// The first failure sticks and moves the scanner to the end, where every loop
// stops. So callers check for errors once, with finish.
type scanner struct {
	text []byte
	pos  int
	err  error
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.pos = len(s.text)
}

// failSyntax reports a mistake at the current position.
func (s *scanner) failSyntax(problem string) {
	if s.err != nil {
		return
	}
	if isUnmarkedUTF16(s.text) {
		problem = unmarkedUTF16
	}
	before := s.text[:s.pos]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	s.fail(invalid("invalid JSON at line %d, column %d: %s", line, column, problem))
}

// failExpecting reports that something else stands where want should.
func (s *scanner) failExpecting(want string) {
	if s.pos == len(s.text) {
		s.failSyntax("expected " + want + ", but the text ends")
		return
	}
	found, _ := utf8.DecodeRune(s.text[s.pos:])
	hint := ""
	switch found {
	case '\'', '\\', '“', '”':
		hint = "; JSON takes plain double quotes, so check the shell's quoting"
	case '/', '#':
		hint = "; JSON has no comments"
	case '`':
		hint = "; remove the Markdown fence"
	case ']', '}':
		if bytes.HasSuffix(bytes.TrimSpace(s.text[:s.pos]), []byte(",")) {
			hint = "; remove the comma before it"
		}
	}
	s.failSyntax(fmt.Sprintf("expected %s, found %q%s", want, found, hint))
}

// finish checks that the text has ended and returns the first failure. Broken
// JSON is reported as such even if the reader gave up earlier for another reason.
func (s *scanner) finish() error {
	if s.err == nil {
		s.expectEnd()
		return s.err
	}
	if infer.HasCode(s.err, infer.InvalidInput) {
		if err := checkSyntax(s.text); err != nil {
			return err
		}
	}
	return s.err
}

func checkSyntax(text []byte) error {
	s := scanner{text: text}
	s.skip()
	s.expectEnd()
	return s.err
}

func (s *scanner) expectEnd() {
	if s.peek() == '{' {
		s.failSyntax("a second value follows the first; put several records in one array")
	} else if s.pos < len(s.text) {
		s.failExpecting("the end of the text")
	}
}

// peek passes over spacing and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t') {
			return c
		}
	}
	return 0
}

// more reports whether an array or object has an item i, and moves to it. For
// item 0, the caller has just peeked at the opening bracket.
func (s *scanner) more(closer byte, i int) bool {
	if s.err != nil {
		return false
	}
	if i == 0 {
		s.pos++
	}
	switch c := s.peek(); {
	case c == closer:
		s.pos++
		return false
	case i == 0:
		return true
	case c == ',':
		s.pos++
		return true
	default:
		s.failExpecting(fmt.Sprintf("',' or %q", closer))
		return false
	}
}

// key reads a member's name and its colon.
func (s *scanner) key() []byte {
	if s.peek() != '"' {
		s.failExpecting("a name in double quotes")
		return nil
	}
	name := s.string()
	if s.peek() != ':' {
		s.failExpecting("':'")
		return nil
	}
	s.pos++
	return name
}

// string reads the string that the caller has peeked at. The result may share the text's memory.
func (s *scanner) string() []byte {
	start, escaped := s.pos, false
	for i := start + 1; i < len(s.text); i++ {
		switch c := s.text[i]; {
		case c == '"':
			return s.unquote(s.text[start:i+1], escaped)
		case c == '\\':
			escaped = true
			i++
		case c < ' ':
			s.pos = i
			s.failSyntax(fmt.Sprintf("a string holds an unescaped %q; escape it, or close the string", c))
			return nil
		}
	}
	s.failSyntax("this string is never closed")
	return nil
}

func (s *scanner) unquote(quoted []byte, escaped bool) []byte {
	if !utf8.Valid(quoted) {
		s.failSyntax(`this string is not UTF-8; save the body as UTF-8, and send binary data as {"b64": "..."}`)
		return nil
	}
	value := quoted[1 : len(quoted)-1]
	if escaped {
		var err error
		value, err = jsontext.AppendUnquote(make([]byte, 0, len(value)), quoted)
		if err != nil {
			s.failSyntax(`this string has a bad escape or half of a surrogate pair; write a backslash as \\`)
			return nil
		}
	}
	s.pos += len(quoted)
	return value
}

// word reads the given literal if it comes next.
func (s *scanner) word(literal string) bool {
	s.peek()
	end := s.pos + len(literal)
	if end > len(s.text) || string(s.text[s.pos:end]) != literal {
		return false
	}
	s.pos = end
	return true
}

// skip checks the next value and returns its text.
func (s *scanner) skip() []byte {
	s.peek()
	start := s.pos
	s.skipNested(0)
	return s.text[start:s.pos]
}

func (s *scanner) skipNested(depth int) {
	switch c := s.peek(); {
	case c == '"':
		s.string()
	case (c == '[' || c == '{') && depth == infer.MaxJSONDepth:
		s.failSyntax(fmt.Sprintf("values are nested more than %d deep", infer.MaxJSONDepth))
	case c == '[':
		for i := 0; s.more(']', i); i++ {
			s.skipNested(depth + 1)
		}
	case c == '{':
		for i := 0; s.more('}', i); i++ {
			s.key()
			s.skipNested(depth + 1)
		}
	default:
		var n number
		if s.number(&n) || s.word("true") || s.word("false") {
			return
		}
		if _, ok := s.nonFinite(); !ok {
			s.failExpecting("a value")
		}
	}
}

// opens reports whether the next value starts with opener, and otherwise fails
// with a message that the named field must be of the given kind.
func (s *scanner) opens(opener byte, field, kind string) bool {
	if s.peek() == opener {
		return true
	}
	s.fail(invalid("%s must be %s, not %s", field, kind, clip(s.skip())))
	return false
}
