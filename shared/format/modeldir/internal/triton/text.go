package triton

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const maxDepth = 32

var (
	tokenPattern = regexp.MustCompile(`\n|#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[-{}<>\[\]:,;]|[^-{}<>\[\]:,;#"'\s]+(?:-[0-9]+f?)?`)
	// libraryError is how prototext words a mistake. It varies its spaces on purpose.
	libraryError = regexp.MustCompile(`(?s)^proto:[\s\x{a0}]*(?:syntax error )?(?:\(line (\d+):\d+\): )?(.*)$`)
)

// Error is a mistake in a config.pbtxt, or something in it that cannot be served.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// field is one value as it is written. A list makes a field of each item, as repeating the name does.
type field struct {
	name string
	line int
	// literal is empty for a message.
	literal string
	fields  []*field
	// used is set once the field has had its effect.
	used bool
}

type token struct {
	text string
	line int
}

// parseText leaves the grammar, and later the meaning of literals, to prototext, and reads only the outline itself.
// Unmarshalling into Triton's own message would lose two things. prototext keeps no positions, so a wrong shape or a
// step that names no model could not be given its line. And it either refuses a field that its schema lacks, such as
// one of a later Triton, or drops it without a word, while a push must accept such a field and say that it is ignored.
func parseText(text string) (*field, error) {
	tokens, err := tokenize(text)
	if err != nil {
		return nil, err
	}
	if err := (prototext.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), &emptypb.Empty{}); err != nil {
		return nil, syntaxError(err, text)
	}
	o := outline{tokens: tokens}
	return &field{line: 1, fields: o.fields()}, nil
}

func tokenize(text string) ([]token, error) {
	var tokens []token
	line, depth := 1, 0
	for _, match := range tokenPattern.FindAllString(text, -1) {
		switch match[0] {
		case '\n':
			line++
			continue
		case '#':
			continue // Triton takes any bytes in a comment.
		case '{', '<':
			depth++
			if depth > maxDepth {
				return nil, &Error{line, fmt.Sprintf("braces nest more than %d deep", maxDepth)}
			}
		case '}', '>':
			depth--
		}
		if !charset.Valid(match) {
			return nil, &Error{line, "this line is not UTF-8 text; save the file as UTF-8"}
		}
		tokens = append(tokens, token{match, line})
	}
	return tokens, nil
}

func syntaxError(err error, text string) error {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	failure := &Error{len(lines), err.Error()}
	if match := libraryError.FindStringSubmatch(failure.Message); match != nil {
		failure.Message = match[2]
		if line, err := strconv.Atoi(match[1]); err == nil {
			failure.Line = min(line, len(lines))
		}
	}
	hint := ""
	switch line := lines[failure.Line-1]; {
	case failure.Message == "unexpected EOF":
		hint = "; a brace, bracket or quote is not closed"
	case strings.Contains(line, "${"):
		hint = "; fill in the template's ${...} first"
	case strings.Contains(line, "//"):
		hint = "; comments start with #"
	}
	failure.Message = fmt.Sprintf("invalid protobuf text: %.200s%s", failure.Message, hint)
	return failure
}

// outline reads the tokens of a text that is known to be well formed.
type outline struct{ tokens []token }

// at reports whether the next token starts with one of the characters.
func (o *outline) at(characters string) bool {
	return len(o.tokens) > 0 && strings.IndexByte(characters, o.tokens[0].text[0]) >= 0
}

func (o *outline) take() (next token) {
	if len(o.tokens) > 0 {
		next, o.tokens = o.tokens[0], o.tokens[1:]
	}
	return next
}

func (o *outline) skip(characters string) bool { return o.at(characters) && o.take().text != "" }

func (o *outline) fields() (fields []*field) {
	for len(o.tokens) > 0 && !o.skip("}>") {
		name := o.take().text
		for name[0] == '[' && len(o.tokens) > 0 && !strings.HasSuffix(name, "]") { // an extension
			name += o.take().text
		}
		o.skip(":")
		if o.skip("[") {
			for len(o.tokens) > 0 && !o.skip("]") {
				fields = append(fields, o.value(name))
				o.skip(",")
			}
		} else {
			fields = append(fields, o.value(name))
		}
		o.skip(",;")
	}
	return fields
}

func (o *outline) value(name string) *field {
	isMessage, isText := o.at("{<"), o.at(`"'`)
	first := o.take()
	f := &field{name: name, line: first.line}
	if isMessage {
		f.fields = o.fields()
		return f
	}
	parts := []string{first.text}
	if first.text == "-" {
		parts = append(parts, o.take().text)
	}
	for isText && o.at(`"'`) {
		parts = append(parts, o.take().text)
	}
	f.literal = strings.Join(parts, "")
	return f
}
