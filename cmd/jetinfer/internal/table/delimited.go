package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// layout is how delimited text is read.
type layout struct {
	delimiter string
	// header has no cells if the file has none.
	header record
	// start is the first line that may hold data.
	start int
	// untitled means that neither a header nor a title is above start, so that empty records there are rows.
	untitled bool
	// keepsSpaces means that the spaces around a value are part of it.
	keepsSpaces bool
	// columns is how many cells a row needs, and padded how many it usually has, with empty ones at its end.
	columns, padded int
}

func (t *Table) openDelimited(text textFile, first string, options Options) error {
	delimiters, declared, err := candidates(first, options.Delimiter)
	if err != nil {
		return err
	}
	best, err := bestSample(text, delimiters, declared, options)
	if err != nil {
		return err
	}
	l, err := best.layout(options)
	if err != nil {
		return err
	}
	if above := best.records[0]; above.line < l.header.line && options.HeaderLine == 0 {
		t.note("the header is on line %d, and what is above it is left out; --header-line says otherwise", l.header.line)
	}
	t.Headless = l.header.cells == nil
	if t.Headless {
		for i := range l.columns {
			t.Columns = append(t.Columns, strconv.Itoa(i+1))
		}
	} else {
		for _, name := range l.header.cells[:l.columns] {
			t.Columns = append(t.Columns, strings.TrimSpace(name))
		}
		t.Columns[0] = strings.TrimPrefix(t.Columns[0], "# ") // As NumPy writes a header.
	}
	l.keepsSpaces = options.KeepSpaces && len(l.header.spaced) == 0
	t.delimiter = l.delimiter
	t.Layout += fmt.Sprintf(", delimiter %q, rows from line %d", l.delimiter, l.start)
	t.each = (&delimitedRows{layout: l, text: text}).each
	return nil
}

// delimitedRows gives an empty record its row, since otherwise later results would line up with the wrong rows.
// Those after the last data are left out: a spreadsheet saves them for cells that only have a format.
type delimitedRows struct {
	layout
	text textFile
	// last is the line of the last record with data. It takes a pass to find, so it is 0 until an empty record turns up.
	last int
}

func (d *delimitedRows) each(ctx context.Context, yield func(Row) bool) error {
	var lastErr error
	err := d.text.records(d.delimiter, func(r record) bool {
		if r.line < d.start && (!d.untitled || !r.empty()) {
			return true
		}
		if r.empty() && d.last == 0 {
			d.last, lastErr = d.findLast(ctx)
		}
		if r.empty() && r.line > d.last {
			return false
		}
		return yield(d.row(r))
	})
	return errors.Join(err, lastErr)
}

// findLast gives 0 with an error.
func (d *delimitedRows) findLast(ctx context.Context) (last int, _ error) {
	err := d.text.records(d.delimiter, func(r record) bool {
		if !r.empty() {
			last = r.line
		}
		return ctx.Err() == nil
	})
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return 0, err
	}
	return last, nil
}

// candidates lists the possible delimiters, and reports whether the first line only declares one.
// Semicolons come before commas, since the numbers between them may hold commas.
func candidates(first, flag string) (delimiters []string, declared bool, err error) {
	delimiters = []string{"\t", ";", ",", "|", ""}
	first = strings.Trim(strings.ToLower(first), `"`)
	if first == "sep=" {
		delimiters, declared = []string{"\t"}, true
	} else if named, ok := strings.CutPrefix(first, "sep="); ok && strings.Trim(named, named[:1]) == "" {
		delimiters, declared = []string{named[:1]}, true
	}
	switch {
	case flag == "":
	case flag == "tab" || flag == `\t`:
		delimiters = []string{"\t"}
	case flag == "none":
		delimiters = []string{""}
	case utf8.RuneCountInString(flag) == 1 && !strings.ContainsAny(flag, "\"\r\n"):
		delimiters = []string{flag}
	default:
		err = fmt.Errorf("--delimiter is %q; use one character, tab or none", flag)
	}
	return delimiters, declared, err
}

func (l *layout) row(r record) Row {
	row := Row{Line: r.line, Cells: make([]Cell, l.columns), Err: r.err, empty: r.empty()}
	for i, text := range r.cells[:min(len(r.cells), l.columns)] {
		if l.keepsSpaces {
			text = cmp.Or(r.spaced[i], text)
		}
		row.Cells[i] = Cell{Text, text}
	}
	// A comma in a number pushes the other cells along, which shows only in their count if the last is empty.
	pushed := len(r.cells) > l.padded && l.delimiter == "," && hasSplitNumber(r.cells)
	if row.Err == nil && (len(r.cells) < l.columns || r.width() > l.columns || pushed) {
		message := fmt.Sprintf("the table has %d columns, but this row has %d", l.columns, len(r.cells))
		if len(r.cells) > l.columns {
			message += fmt.Sprintf("; a value that holds %q needs quotes", l.delimiter)
		}
		row.Err = errors.New(message)
	}
	return row
}

// hasSplitNumber reports whether two neighbours could be the halves of one number.
func hasSplitNumber(cells []string) bool {
	for i := 1; i < len(cells); i++ {
		if isDigits(strings.TrimPrefix(cells[i-1], "-")) && isNumber(cells[i-1]+","+cells[i]) {
			return true
		}
	}
	return false
}

// isSpacedNumbers recognises a row as NumPy's savetxt writes it.
func isSpacedNumbers(r record) bool {
	if len(r.cells) != 1 || isNumber(r.cells[0]) {
		return false
	}
	words := strings.Fields(r.cells[0])
	return len(words) > 1 && !slices.ContainsFunc(words, func(word string) bool { return !isNumber(word) })
}

func (s *sample) layout(options Options) (layout, error) {
	if len(s.records) == 0 {
		return layout{}, errors.New("it has no rows")
	}
	l := layout{delimiter: s.delimiter, start: s.records[0].line, columns: s.width, padded: s.padded}
	header := s.named
	var err error
	switch {
	case options.NoHeader:
		l.untitled = true
		return l, nil
	case options.HeaderLine > 0:
		header = 0
		if l.start != options.HeaderLine {
			return l, fmt.Errorf("--header-line is %d, but that line is blank or within a row", options.HeaderLine)
		}
	case header < 0:
		if last := s.records[len(s.records)-1]; options.Delimiter == "" && isSpacedNumbers(last) {
			return l, fmt.Errorf("line %d has numbers with spaces between them; add --delimiter ' ', or --delimiter none if each line is one value", last.line)
		}
		header, err = s.guessHeader()
		if err != nil {
			return l, err
		}
	}
	if header < 0 {
		first := slices.IndexFunc(s.records, s.isData)
		l.start, l.untitled = s.records[first].line, first == 0
		return l, nil
	}
	l.header = s.records[header]
	if l.header.err != nil {
		return l, fmt.Errorf("line %d: %w", l.header.line, l.header.err)
	}
	l.start, l.columns, l.padded = l.header.line+1, l.header.width(), len(l.header.cells)
	if below := s.records[header+1:]; len(below) > 0 && !slices.ContainsFunc(below, func(r record) bool { return len(r.cells) == l.padded }) {
		l.padded = max(l.padded, s.padded)
	}
	return l, nil
}
