package table

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	sampleRows = 100
	sampleSize = 1 << 20
)

// sample is the start of a file, as one delimiter cuts it.
type sample struct {
	delimiter string
	records   []record
	// width is the usual number of cells that hold something, and padded the usual number of all.
	width, padded int
	// regular counts the records that have the usual number of cells, if that is more than one.
	regular int
	// named is the record that has the most wanted names, or -1, and names is how many it has.
	named, names int
}

// bestSample picks the delimiter that brings out the wanted names, or else the most regular table.
func bestSample(text textFile, delimiters []string, skipFirst bool, options Options) (*sample, error) {
	wanted := foldedSet(options.Names)
	var best *sample
	for _, delimiter := range delimiters {
		s, err := takeSample(text, delimiter, skipFirst, options.HeaderLine)
		if err != nil {
			return nil, err
		}
		if !options.NoHeader {
			s.findNames(wanted)
		}
		if best == nil || s.beats(best) {
			best = s
		}
	}
	return best, nil
}

func (s *sample) beats(earlier *sample) bool {
	switch {
	case s.names != earlier.names:
		return s.names > earlier.names
	case s.names > 0 && s.headerWidth() != earlier.headerWidth():
		return s.headerWidth() > earlier.headerWidth()
	case s.delimiter == "":
		// Nothing cuts the header, so the commas below it belong to the values.
		return earlier.regular == 0 || s.names > 0 && len(earlier.records[earlier.named].cells) == 1
	default:
		return 3*s.regular > 4*earlier.regular // A few damaged rows must not tip it.
	}
}

func (s *sample) headerWidth() int { return s.records[s.named].width() }

func takeSample(text textFile, delimiter string, skipFirst bool, fromLine int) (*sample, error) {
	s, size := &sample{delimiter: delimiter, named: -1}, 0
	err := text.records(delimiter, func(r record) bool {
		if r.empty() {
			return true
		}
		if !skipFirst && r.line >= fromLine {
			s.records = append(s.records, r)
			for _, cell := range r.cells {
				size += len(cell) + 1
			}
		}
		skipFirst = false
		return len(s.records) < sampleRows && (size < sampleSize || len(s.records) < 3)
	})
	counts := map[int]int{}
	for _, r := range s.records {
		if n := len(r.cells); !isComment(r) {
			counts[n]++
			if counts[n] > counts[s.padded] || counts[n] == counts[s.padded] && n > s.padded {
				s.padded = n
			}
		}
	}
	for _, r := range s.records {
		if len(r.cells) == s.padded {
			s.width = max(s.width, r.width())
		}
	}
	if s.padded > 1 {
		s.regular = counts[s.padded]
	}
	return s, err
}

func isComment(r record) bool { return r.width() > 0 && strings.HasPrefix(r.cells[0], "# ") }

func (s *sample) findNames(wanted map[string]bool) {
	pastData := false
	for i, r := range s.records {
		found := map[string]bool{}
		for _, cell := range r.cells {
			if name := Fold(cell); wanted[name] && !isNumber(cell) {
				found[name] = true
			}
		}
		// A wanted name may also be a value in a row, or a title.
		better := len(found) > s.names ||
			len(found) == s.names && s.names > 0 && s.headerWidth() == 1 && r.width() > 1 && r.width() == s.width && !s.isData(r)
		if better && (!s.isData(r) || !pastData && !s.hasHeaderAbove(i)) {
			s.named, s.names = i, len(found)
		}
		pastData = pastData || s.isData(r)
	}
}

func (s *sample) hasHeaderAbove(i int) bool {
	return slices.ContainsFunc(s.records[:i], func(r record) bool { return filled(r) >= s.width })
}

// isData tells a row with numbers from a header, and from a title that has a year or a count in it.
func (s *sample) isData(r record) bool {
	numbers := countCells(r, isNumeric)
	return numbers > 0 && !isComment(r) && (r.width() >= s.width || numbers == filled(r))
}

// guessHeader finds the header of a file that has none of the wanted names, or gives -1 if it starts with data.
func (s *sample) guessHeader() (int, error) {
	above := s.records
	if first := slices.IndexFunc(s.records, s.isData); first >= 0 {
		above = s.records[:first]
	}
	header := -1
	for i, r := range above {
		if isComment(r) && r.width() != s.width {
			continue
		}
		if header < 0 || cmp.Or(filled(r)-filled(above[header]), boolToInt(isComment(above[header]))) > 0 {
			header = i
		}
	}
	if len(above) == len(s.records) {
		return max(header, 0), nil
	}
	data := s.records[len(above)]
	if header >= 0 && isAllGaps(above[header]) {
		data, header = above[header], -1
	}
	rival := slices.IndexFunc(above[header+1:], func(r record) bool { return header >= 0 && couldHead(r, filled(above[header])) })
	switch {
	case header >= 0 && above[header].width() == 1 && data.width() > 1:
		return 0, fmt.Errorf("line %d has one cell and line %d has %d; if that is one column, add --delimiter none, and otherwise --header-line or --no-header",
			above[header].line, data.line, data.width())
	case rival >= 0:
		return 0, fmt.Errorf("lines %d and %d could both be the header; say which with --header-line %[1]d or --header-line %[2]d",
			above[header].line, above[header+1+rival].line)
	case header < 0 && (countCells(data, isNumeric) < filled(data) || countsUp(data)):
		return 0, fmt.Errorf("line %d could be a header or a row; say which with --header-line %[1]d or --no-header, or if it is a title, give the header's line", data.line)
	}
	return header, nil
}

// gapPattern matches the words that programs write in place of a number.
var gapPattern = regexp.MustCompile(`(?i)^([-+]?(nan|inf|infinity)|#?n/?a|null|none)$`)

func isAllGaps(r record) bool { return countCells(r, gapPattern.MatchString) == filled(r) }

// couldHead reports whether a record without numbers names as many columns as another does. One word may be a bad value.
func couldHead(r record, names int) bool {
	return names > 1 && filled(r) == names && !isComment(r) && !isAllGaps(r)
}

// countsUp recognises the header that pandas writes for columns without names.
func countsUp(r record) bool {
	cells := r.cells[:r.width()]
	if cells[0] == "" {
		cells = cells[1:]
	}
	for i, cell := range cells {
		if cell != strconv.Itoa(i) {
			return false
		}
	}
	return true
}

func filled(r record) int { return countCells(r, func(cell string) bool { return cell != "" }) }

func countCells(r record, counts func(string) bool) (n int) {
	for _, cell := range r.cells {
		n += boolToInt(counts(cell))
	}
	return n
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// isNumeric reports whether a cell holds a number or an array of them.
func isNumeric(cell string) bool {
	if strings.HasPrefix(cell, "[") {
		cell, _, _ = strings.Cut(strings.Trim(cell, "[] "), ",")
	}
	return isNumber(cell)
}
