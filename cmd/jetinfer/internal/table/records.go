package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxColumns = 1 << 20
	// maxRowLines is how far a quote may be from the one that closes it.
	maxRowLines = 50_000
)

var (
	errOpenQuote = errors.New("a quote is opened and not closed")
	errWideRow   = fmt.Errorf("the row has more than %d cells", maxColumns)
)

// record is the cells of one row of delimited text.
type record struct {
	line  int
	cells []string
	// spaced has, by place, the unquoted cells that had spaces around them, as they were written.
	spaced map[int]string
	err    error
}

// width leaves out the empty cells at the end.
func (r record) width() int {
	n := len(r.cells)
	for n > 0 && r.cells[n-1] == "" {
		n--
	}
	return n
}

// empty reports whether the record has only delimiters and quotes.
func (r record) empty() bool { return r.width() == 0 && r.err == nil }

// isBlank reports whether a line has nothing on it. As in pandas, such a line is no record, while "" or a lone delimiter is one.
func isBlank(l line, delimiter string) bool {
	return !l.tooLong && strings.Trim(l.text, " \t") == "" && (delimiter == "" || !strings.Contains(l.text, delimiter))
}

// records calls yield for each record. An empty delimiter makes each record one cell.
//
// encoding/csv cannot do this. In its strict mode it refuses what people do save: 5" nail, a space after a closing
// quote, and tab-separated text that is not quoted at all. With LazyQuotes it takes those, but a quote that is never
// closed then swallows the following rows into one cell, and gives no error. Here that costs only its own line.
func (f textFile) records(delimiter string, yield func(record) bool) error {
	return f.read(func(lines *lineReader) {
		expected := 0
		for first, ok := lines.next(); ok; first, ok = lines.next() {
			if isBlank(first, delimiter) {
				continue
			}
			s := splitter{lines: lines, delimiter: delimiter, rest: first.text, size: len(first.text)}
			r := record{line: first.number, err: errLongLine}
			if !first.tooLong {
				r.cells, r.err = s.split(make([]string, 0, expected))
				expected, r.spaced = len(r.cells), s.spaced
			}
			if !yield(r) {
				return
			}
		}
	})
}

// splitter cuts one record into cells, taking further lines as its quotes ask for them.
type splitter struct {
	lines     *lineReader
	delimiter string
	rest      string
	// taken are the further lines, and size counts the first too.
	taken []line
	size  int
	// spaced is that of the record.
	spaced map[int]string
}

func (s *splitter) split(cells []string) ([]string, error) {
	for more := true; more; {
		if len(cells) == maxColumns {
			return nil, errWideRow
		}
		written := s.rest
		s.rest = s.skipSpaces(s.rest)
		skipped := len(written) - len(s.rest)
		cell, quoted, err := s.quoted()
		if err != nil {
			return cells, err
		}
		plain := s.rest
		more = false
		if s.delimiter != "" {
			plain, s.rest, more = strings.Cut(s.rest, s.delimiter)
		}
		if !quoted {
			cell = strings.TrimFunc(plain, isPadding)
			s.noteSpaces(len(cells), cell, written[:skipped+len(plain)])
		}
		cells = append(cells, cell)
	}
	return cells, nil
}

func (s *splitter) noteSpaces(place int, cell, written string) {
	written = strings.TrimSuffix(written, "\x1a")
	if len(written) == len(cell) || s.delimiter == " " {
		return
	}
	if s.spaced == nil {
		s.spaced = map[int]string{}
	}
	s.spaced[place] = written
}

// quoted reads a cell in quotes, up to the delimiter. It reads nothing if the quotes are part of the text.
func (s *splitter) quoted() (cell string, ok bool, err error) {
	if !strings.HasPrefix(s.rest, `"`) {
		return "", false, nil
	}
	before := len(s.taken)
	cell, rest, closed := s.toClosingQuote(s.rest[1:])
	rest = s.skipSpaces(rest)
	if closed && (rest == "" || s.delimiter != "" && strings.HasPrefix(rest, s.delimiter)) {
		s.rest = rest
		return cell, true, nil
	}
	closedOnItsLine := closed && len(s.taken) == before
	for _, l := range slices.Backward(s.taken[before:]) {
		s.lines.unread = append(s.lines.unread, l)
	}
	s.taken = s.taken[:before]
	// Files with tabs, and plain lines, are often written with no quoting at all.
	if closedOnItsLine || s.delimiter == "\t" || s.delimiter == "" {
		return "", false, nil
	}
	return "", false, errOpenQuote
}

func (s *splitter) toClosingQuote(text string) (cell, rest string, closed bool) {
	var content strings.Builder
	for {
		part, after, found := strings.Cut(text, `"`)
		content.WriteString(part)
		switch {
		case found && strings.HasPrefix(after, `"`):
			content.WriteByte('"')
			text = after[1:]
		case found:
			return content.String(), after, true
		default:
			l, ok := s.lines.next()
			if !ok {
				return "", "", false
			}
			s.taken, s.size = append(s.taken, l), s.size+len(l.text)
			if l.tooLong || s.size > maxRowSize || len(s.taken) > maxRowLines {
				return "", "", false
			}
			content.WriteByte('\n')
			text = l.text
		}
	}
}

func (s *splitter) skipSpaces(text string) string {
	if s.delimiter == "\t" {
		return strings.TrimLeft(text, " ")
	}
	return strings.TrimLeft(text, " \t")
}

// isPadding includes the end mark of DOS.
func isPadding(r rune) bool { return r == ' ' || r == '\t' || r == '\u00a0' || r == 0x1a }
