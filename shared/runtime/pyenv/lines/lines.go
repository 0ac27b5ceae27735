// Package lines turns the output of a child process into lines for the log.
package lines

import (
	"bytes"
	"strings"
	"sync"
)

const (
	// MaxLength is the most bytes kept of one line.
	MaxLength = 4096
	tailLines = 20
	cutMark   = " [line cut]"
)

// Writer calls a function for each line that is not blank, and remembers the last few.
// A carriage return ends a line too, since progress bars write no other ending.
type Writer struct {
	emit func(line string)

	mu      sync.Mutex
	partial []byte
	cut     bool
	tail    []string
}

// NewWriter returns a Writer that calls emit, which must not use the Writer.
func NewWriter(emit func(line string)) *Writer { return &Writer{emit: emit} }

func (w *Writer) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := data; ; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			w.add(rest)
			return len(data), nil
		}
		w.add(rest[:end])
		w.endLine()
		rest = rest[end+1:]
	}
}

// Flush ends a line that has no ending yet.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endLine()
}

// Tail returns the last lines, for an error message.
func (w *Writer) Tail() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.tail, "\n")
}

func (w *Writer) add(text []byte) {
	if room := MaxLength - len(w.partial); len(text) > room {
		text, w.cut = text[:room], true
	}
	w.partial = append(w.partial, text...)
}

func (w *Writer) endLine() {
	line := strings.ToValidUTF8(string(w.partial), "\uFFFD")
	if w.cut {
		line += cutMark
	}
	w.partial, w.cut = w.partial[:0], false
	if strings.TrimSpace(line) == "" {
		return
	}
	if len(w.tail) == tailLines {
		w.tail = w.tail[1:]
	}
	w.tail = append(w.tail, line)
	w.emit(line)
}
