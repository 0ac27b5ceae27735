package main

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

// lineHandler writes one record a line. An error of several lines, such as a Python
// traceback, becomes one record for each, so that it can be read and stays tagged.
type lineHandler struct{ slog.Handler }

func newLogHandler(to io.Writer, level slog.Level) slog.Handler {
	return lineHandler{slog.NewTextHandler(to, &slog.HandlerOptions{Level: level})}
}

func (h lineHandler) Handle(ctx context.Context, record slog.Record) error {
	first := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	var more string
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok {
			var line string
			line, more, _ = strings.Cut(err.Error(), "\n")
			attr.Value = slog.StringValue(line)
		}
		first.AddAttrs(attr)
	}
	if err := h.Handler.Handle(ctx, first); err != nil {
		return err
	}
	for line := range strings.Lines(more) {
		if err := h.Handler.Handle(ctx, slog.NewRecord(record.Time, record.Level, strings.TrimRight(line, "\r\n"), record.PC)); err != nil {
			return err
		}
	}
	return nil
}

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return lineHandler{h.Handler.WithAttrs(attrs)}
}

func (h lineHandler) WithGroup(name string) slog.Handler {
	return lineHandler{h.Handler.WithGroup(name)}
}

// blockHandler is for a person at a terminal. A record's first line is as usual. The further lines of its
// message and its errors, such as a traceback, follow as they are, indented so that none can pass for a record.
type blockHandler struct {
	slog.Handler
	to *blockWriter
}

// blockWriter adds a block to the record that is being written, in the same write so that nothing comes between them.
type blockWriter struct {
	io.Writer
	mu    sync.Mutex // held while a record is handled
	block string
}

func (w *blockWriter) Write(line []byte) (int, error) {
	_, err := io.WriteString(w.Writer, string(line)+w.block)
	return len(line), err
}

func newBlockHandler(to io.Writer, level slog.Level) slog.Handler {
	writer := &blockWriter{Writer: to}
	return blockHandler{slog.NewTextHandler(writer, &slog.HandlerOptions{Level: level}), writer}
}

func (h blockHandler) Handle(ctx context.Context, record slog.Record) error {
	var block strings.Builder
	firstLine := func(text string) string {
		first, more, found := strings.Cut(text, "\n")
		if !found {
			return text
		}
		for line := range strings.Lines(more) {
			block.WriteString("    " + safe.Text(strings.TrimRight(line, "\r\n")) + "\n")
		}
		return strings.TrimSpace(first)
	}
	first := slog.NewRecord(record.Time, record.Level, firstLine(record.Message), record.PC)
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok {
			attr.Value = slog.StringValue(firstLine(err.Error()))
		}
		first.AddAttrs(attr)
	}
	h.to.mu.Lock()
	defer h.to.mu.Unlock()
	h.to.block = block.String()
	return h.Handler.Handle(ctx, first)
}

func (h blockHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return blockHandler{h.Handler.WithAttrs(attrs), h.to}
}

func (h blockHandler) WithGroup(name string) slog.Handler {
	return blockHandler{h.Handler.WithGroup(name), h.to}
}
