package main

import (
	"context"
	"io"
	"log/slog"
	"strings"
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
