package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const jsonSpace = " \t\r\n"

var indentation = regexp.MustCompile(`[\r\n]\s*`)

func (f textFile) stream(use func(*bufio.Reader) error) error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	source := bufio.NewReaderSize(f.encoding.Reader(file), blockSize)
	if head, _ := source.Peek(len(byteOrderMark)); string(head) == byteOrderMark {
		_, _ = source.Discard(len(head)) // These bytes are in the buffer.
	}
	return use(source)
}

// isArray tells one JSON array of rows from JSON Lines whose rows are arrays. The first starts with a record, or with a line break.
func (f textFile) isArray() (found bool, err error) {
	err = f.stream(func(source *bufio.Reader) error {
		head, _ := source.Peek(blockSize) // Reading the rows meets the error again.
		rest, opens := bytes.CutPrefix(bytes.TrimLeft(head, jsonSpace), []byte("["))
		rest = bytes.TrimLeft(rest, " \t")
		record, isRecord := bytes.CutPrefix(rest, []byte("{"))
		found = opens && (bytes.IndexAny(rest, "\r\n") == 0 || isRecord && !bytes.HasPrefix(bytes.TrimLeft(record, jsonSpace), []byte(`"b64"`)))
		return nil
	})
	return found, err
}

// elements is values for a file that is one array. It numbers the elements, since they may all be on one line.
func (f textFile) elements(yield func(line, gjson.Result, error) bool) error {
	return f.stream(func(source *bufio.Reader) error {
		if _, err := source.ReadSlice('['); err != nil {
			return err
		}
		var text []byte
		for number, last := 1, false; !last; number++ {
			var err error
			text, last, err = cutElement(source, text[:0])
			if err != nil {
				return fmt.Errorf("record %d: %w", number, err)
			}
			l := line{number: number, text: strings.Trim(string(text), jsonSpace)}
			if l.text == "" && last {
				break
			}
			if !charset.Valid(l.text) {
				return notText(fmt.Errorf("record %d is not text in the file's encoding", number))
			}
			// Unlike a line, a damaged record may have swallowed its neighbours, so it is not just that row's error.
			if err := CheckJSON(l.text); err != nil {
				return fmt.Errorf("record %d: %w", number, err)
			}
			// Valid JSON has line breaks only between its tokens. A cell that kept them would break a line of the output.
			if strings.Contains(l.text, "\n") || strings.Contains(l.text, "\r") {
				l.text = indentation.ReplaceAllString(l.text, "")
			}
			if !yield(l, ParseJSON(l.text), nil) {
				return nil
			}
		}
		return checkEnd(source)
	})
}

// cutElement appends the text up to the comma or bracket that ends an element. A JSON decoder could not, as it refuses the NaN that Python writes.
func cutElement(source *bufio.Reader, text []byte) (_ []byte, last bool, err error) {
	depth, quoted, escaped := 0, false, false
	for len(text) <= maxRowSize {
		b, err := source.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			return nil, false, errors.New("the file ends before its array does, so it is cut short or a quote or bracket is not closed")
		case err != nil:
			return nil, false, err
		case escaped:
			escaped = false
		case quoted:
			escaped, quoted = b == '\\', b != '"'
		case b == '"':
			quoted = true
		case depth == 0 && (b == ',' || b == ']'):
			return text, b == ']', nil
		case b == '[' || b == '{':
			depth++
		case b == ']' || b == '}':
			depth--
		}
		text = append(text, b)
	}
	return nil, false, fmt.Errorf("it is longer than %d MiB", maxRowSize>>20)
}

func checkEnd(source *bufio.Reader) error {
	for {
		r, _, err := source.ReadRune()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case !isPadding(r) && r != '\r' && r != '\n':
			return errors.New("there is more after its array; a file holds one array of records, or one record on each line")
		}
	}
}
