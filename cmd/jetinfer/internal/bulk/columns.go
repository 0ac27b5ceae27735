package bulk

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// maxListed keeps a list of columns to one line.
const maxListed = 8

// match gives the places of name among names: as it is spelled, or else as table.Fold reads it.
func match(names []string, name string) (places []int) {
	for _, key := range []func(string) string{strings.TrimSpace, table.Fold} {
		wanted := key(name)
		for i, candidate := range names {
			if wanted != "" && key(candidate) == wanted {
				places = append(places, i)
			}
		}
		if places != nil {
			break
		}
	}
	return places
}

// findNamed gives -1 if no column has the name.
func findNamed(t *table.Table, name string) (int, error) {
	switch places := match(t.Columns, name); len(places) {
	case 0:
		return -1, nil
	case 1:
		return places[0], nil
	default:
		return -1, fmt.Errorf("columns %d and %d are both named %q; give the number of the one you mean, with --input or --keep", places[0]+1, places[1]+1, name)
	}
}

// findColumn takes a name, or else a number from 1.
func findColumn(t *table.Table, word string) (int, error) {
	column, err := findNamed(t, word)
	if err != nil || column >= 0 {
		return column, err
	}
	number, err := strconv.Atoi(strings.TrimSpace(word))
	switch {
	case err == nil && number >= 1 && number <= len(t.Columns):
		return number - 1, nil
	case err == nil || t.Headless:
		return 0, fmt.Errorf("there is no column %q; the columns are numbered from 1 to %d", word, len(t.Columns))
	default:
		return 0, fmt.Errorf("there is no column %q; %s", word, suggest.Hint(word, t.Columns))
	}
}

// selectColumns reads a list such as "age,q1..q20,7-9". A name that has a comma or a hyphen in it comes first.
func selectColumns(t *table.Table, list string) (columns []int, err error) {
	if column, err := findColumn(t, list); err == nil {
		return []int{column}, nil
	}
	for word := range strings.SplitSeq(list, ",") {
		column, err := findColumn(t, word)
		selected := []int{column}
		if err != nil {
			selected, err = selectRange(t, word, err)
		}
		if err != nil {
			return nil, err
		}
		columns = append(columns, selected...)
	}
	return columns, nil
}

func selectRange(t *table.Table, word string, notColumn error) (columns []int, err error) {
	from, to, isRange := cutRange(word)
	if !isRange {
		return nil, notColumn
	}
	first, last := 0, len(t.Columns)-1
	if from != "" {
		first, err = findColumn(t, from)
	}
	if err != nil && !strings.Contains(word, "..") {
		return nil, notColumn
	}
	if to != "" && err == nil {
		last, err = findColumn(t, to)
	}
	if err == nil && last < first {
		err = fmt.Errorf("the range %q runs backwards, from column %d to column %d", word, first+1, last+1)
	}
	for column := first; column <= last; column++ {
		columns = append(columns, column)
	}
	return columns, err
}

func cutRange(word string) (from, to string, ok bool) {
	for _, separator := range []string{"..", ":", "-"} {
		from, to, ok = strings.Cut(word, separator)
		if ok {
			break
		}
	}
	return from, to, ok
}

// mentioned gives every name that a list of columns may be speaking of.
func mentioned(list string) []string {
	names := []string{list}
	for word := range strings.SplitSeq(list, ",") {
		from, to, _ := cutRange(word)
		names = append(names, word, from, to)
	}
	return names
}

// numbered finds the columns x1, x2 or x_0, x_1 or x[0], x[1] of an input x, in the order of their numbers, which have no gaps.
func numbered(t *table.Table, input string, free []int) (columns []int) {
	byNumber, lowest, prefix := map[int]int{}, 1, table.Fold(input)
	for _, column := range free {
		suffix, ok := strings.CutPrefix(table.Fold(t.Columns[column]), prefix)
		if number, err := strconv.Atoi(strings.Trim(suffix, "_.[]")); ok && err == nil {
			if _, twice := byNumber[number]; twice {
				return nil
			}
			byNumber[number], lowest = column, min(lowest, number)
		}
	}
	for i := range len(byNumber) {
		column, ok := byNumber[lowest+i]
		if !ok {
			return nil
		}
		columns = append(columns, column)
	}
	return columns
}

// describe lists columns for a message, without the middle ones of many.
func describe(t *table.Table, columns []int) string {
	var names []string
	for _, column := range columns {
		names = append(names, columnName(t, column))
	}
	if len(names) > maxListed {
		names = slices.Concat(names[:maxListed/2], []string{"..."}, names[len(names)-maxListed/2:])
	}
	return strings.Join(names, ", ")
}

func columnName(t *table.Table, column int) string {
	if t.Headless || t.Columns[column] == "" {
		return "column_" + strconv.Itoa(column+1)
	}
	return t.Columns[column]
}
