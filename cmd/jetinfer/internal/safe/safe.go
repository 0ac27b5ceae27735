// Package safe keeps text from callers, models and other hosts from steering a terminal.
package safe

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Line escapes all that is not a visible character or a space.
func Line(text string) string { return escape(text, "") }

// Text is Line for a document, which keeps its line breaks and tabs.
func Text(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// Lines keeps line breaks, as a traceback needs. The indent keeps a line from passing for one of ours.
func Lines(text, indent string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n"+indent)
}

// JSON escapes the control characters that JSON allows in a string. The value stays the same.
func JSON(text []byte) []byte {
	unsafe := func(r rune) bool { return r > '~' && !strconv.IsGraphic(r) }
	if !bytes.ContainsFunc(text, unsafe) {
		return text
	}
	safe := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if !unsafe(r) {
			safe = append(safe, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}
