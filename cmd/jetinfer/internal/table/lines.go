package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	// maxRowSize bounds the text of one row, on one line or on several.
	maxRowSize    = 16 << 20
	blockSize     = 64 << 10
	byteOrderMark = "\ufeff"
	fence         = "```"
)

var errLongLine = fmt.Errorf("the line is longer than %d MiB", maxRowSize>>20)

// textFile is a file whose encoding is known.
type textFile struct {
	path     string
	encoding charset.Encoding
}

func (f textFile) read(use func(*lineReader)) error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := newLineReader(file, f.encoding)
	use(lines)
	return lines.failure()
}

// firstLine is the first one that is not blank.
func (f textFile) firstLine() (text string, err error) {
	found := false
	err = f.read(func(lines *lineReader) {
		for l, ok := lines.next(); ok && !found; l, ok = lines.next() {
			text = strings.TrimSpace(l.text)
			found = text != "" || l.tooLong
		}
	})
	if err == nil && !found {
		err = errors.New("it is empty")
	}
	return text, err
}

type line struct {
	number  int
	text    string
	tooLong bool
}

// lineReader ends a line at LF, CRLF or a bare CR.
type lineReader struct {
	reader  *bufio.Reader
	err     error
	number  int
	afterCR bool
	// fenced means that the text was copied with the fence of a Markdown block.
	fenced bool
	buffer []byte
	// unread are lines to give again, the next one last.
	unread []line
}

func newLineReader(source io.Reader, encoding charset.Encoding) *lineReader {
	return &lineReader{reader: bufio.NewReaderSize(encoding.Reader(source), blockSize)}
}

// failure is what stopped the reading, unless that was the end of the file.
func (r *lineReader) failure() error {
	if errors.Is(r.err, io.EOF) {
		return nil
	}
	return r.err
}

func (r *lineReader) next() (line, bool) {
	if last := len(r.unread) - 1; last >= 0 {
		l := r.unread[last]
		r.unread[last], r.unread = line{}, r.unread[:last]
		return l, true
	}
	size, ended := r.fill()
	if !ended && (size == 0 || !errors.Is(r.err, io.EOF)) {
		return line{}, false
	}
	r.number++
	if size > maxRowSize {
		return line{number: r.number, tooLong: true}, true
	}
	// Files that were joined have a mark at the start of each part.
	text := strings.TrimPrefix(string(r.buffer), byteOrderMark)
	if r.number == 1 && strings.HasPrefix(text, fence) || r.fenced && text == fence {
		r.fenced, text = true, ""
	}
	return line{number: r.number, text: text}, true
}

// fill reads one line, and keeps it in the buffer if it is within the bound.
func (r *lineReader) fill() (size int, ended bool) {
	r.buffer = r.buffer[:0]
	for !ended && r.err == nil {
		_, r.err = r.reader.Peek(1)
		if r.err != nil {
			break
		}
		block, _ := r.reader.Peek(r.reader.Buffered())
		taken := len(block)
		if r.afterCR && block[0] == '\n' {
			block, taken, r.afterCR = nil, 1, false
		} else if end := bytes.IndexAny(block, "\r\n"); end >= 0 {
			block, taken, ended, r.afterCR = block[:end], end+1, true, block[end] == '\r'
		} else {
			r.afterCR = false
		}
		size += len(block)
		if size <= maxRowSize {
			r.buffer = append(r.buffer, block...)
		}
		_, _ = r.reader.Discard(taken) // These bytes are in the buffer.
	}
	return size, ended
}
