package table

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// Survey counts the rows, and finds the decimal mark of the given columns unless mark is set. It completes Layout.
func (t *Table) Survey(ctx context.Context, numeric []int, mark Decimal) (rows int64, _ Decimal, err error) {
	var points, commas evidence
	var last Row
	empty := 0
	for row, err := range t.Rows(ctx) {
		if err != nil {
			return 0, 0, fmt.Errorf("%s: %w", t.Path, err)
		}
		empty += boolToInt(row.empty)
		rows++
		last = row
		if mark != 0 || row.Err != nil {
			continue
		}
		for _, column := range numeric {
			if cell := row.Cells[column]; cell.Kind == Text {
				weigh(&points, &commas, sighting{row.Line, cell.Text})
			}
		}
	}
	if empty > 0 {
		// An output that was begun without these rows cannot be continued by counting rows.
		t.Layout += fmt.Sprintf(", %d empty rows", empty)
	}
	isTotal := func(cell Cell) bool {
		return slices.Contains([]string{"total", "totals", "grand_total", "sum"}, Fold(cell.Text))
	}
	if len(numeric) > 0 && slices.ContainsFunc(last.Cells, isTotal) {
		t.note("%s looks like a row of totals, and is run like any other", t.Place(last.Line))
	}
	if mark == 0 {
		mark, err = t.decide(points, commas)
	}
	return rows, mark, err
}

type sighting struct {
	line int
	text string
}

// evidence is what a file shows of one mark.
type evidence struct {
	// certain counts the numbers that can be read only with this as their decimal mark.
	certain int
	// grouped means that one of them has the other mark between its thousands.
	grouped bool
	// doubtful counts those where this mark may as well separate thousands, as in 1,234.
	doubtful   int
	firstDoubt sighting
}

func weigh(points, commas *evidence, seen sighting) {
	hasPoint, hasComma := strings.Contains(seen.text, "."), strings.Contains(seen.text, ",")
	if !hasPoint && !hasComma {
		return
	}
	_, withPoint := Point.Number(seen.text)
	_, withComma := Comma.Number(seen.text)
	switch {
	case withPoint && withComma:
		e := points
		if hasComma {
			e = commas
		}
		e.doubtful++
		e.firstDoubt = cmp.Or(e.firstDoubt, seen)
	case withPoint:
		points.certain++
		points.grouped = points.grouped || hasComma
	case withComma:
		commas.certain++
		commas.grouped = commas.grouped || hasPoint
	}
}

// decide lets the majority win. It takes a mark for a separator of thousands only where nothing speaks against that.
func (t *Table) decide(points, commas evidence) (Decimal, error) {
	mark, winner, loser := Point, points, commas
	if commas.certain > points.certain {
		mark, winner, loser = Comma, commas, points
	}
	var doubt sighting
	switch {
	case loser.doubtful > 0 && (loser.certain > 0 || !winner.grouped && winner.certain < loser.doubtful):
		doubt = loser.firstDoubt
	case winner.certain == 0 && t.delimiter == ";":
		doubt = winner.firstDoubt // Semicolons are a sign of decimal commas.
	}
	if doubt.text == "" {
		return mark, nil
	}
	withPoint, _ := Point.Number(doubt.text)
	withComma, _ := Comma.Number(doubt.text)
	return 0, fmt.Errorf("%s: %s: %q is ambiguous, and the other numbers do not settle it: with --decimal point it is %s, and with --decimal comma it is %s",
		t.Path, t.Place(doubt.line), doubt.text, withPoint, withComma)
}
