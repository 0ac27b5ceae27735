// Package lines turns the output of a child process into lines for the log.
package lines

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"sync"
)

const (
	// MaxLength is the most bytes kept of one line.
	MaxLength = 4096
	tailLines = 20
	cutMark   = " [line cut]"
	// A log record is one line: recordMark, its level as Python numbers them, a space, and its text
	// with recordBreak for each line break. The host's logs.py writes them.
	recordMark, recordBreak = "\x1e", "\x1f"
	// maxRecord is the most bytes kept of one record.
	maxRecord = 32 << 10
)

// Writer calls a function for each line that is not blank, and remembers the last few.
// A carriage return ends a line too, since progress bars write no other ending.
type Writer struct {
	emit func(level slog.Level, text string)

	mu      sync.Mutex
	partial []byte
	cut     bool
	tail    []string
}

// NewWriter returns a Writer that calls emit, which must not use the Writer.
func NewWriter(emit func(line string)) *Writer {
	return NewLevelWriter(func(_ slog.Level, text string) { emit(text) })
}

// NewLevelWriter is NewWriter for a process that also writes log records, which may have several lines. Other lines are at level Info.
func NewLevelWriter(emit func(level slog.Level, text string)) *Writer { return &Writer{emit: emit} }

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
	limit, start := MaxLength, w.partial
	if len(start) == 0 {
		start = text
	}
	if bytes.HasPrefix(start, []byte(recordMark)) {
		limit = maxRecord
	}
	if room := limit - len(w.partial); len(text) > room {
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
	level, line := parseRecord(line)
	if strings.TrimSpace(line) == "" {
		return
	}
	if len(w.tail) == tailLines {
		w.tail = w.tail[1:]
	}
	w.tail = append(w.tail, line)
	w.emit(level, line)
}

func parseRecord(line string) (slog.Level, string) {
	record, marked := strings.CutPrefix(line, recordMark)
	if !marked {
		return slog.LevelInfo, line
	}
	digits, text, _ := strings.Cut(record, " ")
	number, err := strconv.Atoi(digits)
	if err != nil {
		return slog.LevelInfo, line
	}
	// Python's DEBUG, INFO, WARNING and ERROR are 10, 20, 30 and 40.
	levels := [...]slog.Level{slog.LevelDebug, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError}
	return levels[min(max(number/10, 0), len(levels)-1)], strings.ReplaceAll(text, recordBreak, "\n")
}
