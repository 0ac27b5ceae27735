package table

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// A number comes out as JSON, with the value that Go reads in it where Go can.
func FuzzNumber(f *testing.F) {
	for _, text := range []string{"1.234,50", "\u22121\u00a0234", "+.5e-3", "007", "1,23,456", "1e", "."} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, mark := range []Decimal{Point, Comma} {
			number, ok := mark.Number(text)
			if !ok {
				continue
			}
			require.True(t, json.Valid([]byte(number)), "%q", number)
			if want, err := strconv.ParseFloat(text, 64); err == nil && mark == Point {
				got, _ := strconv.ParseFloat(number, 64)
				require.Equal(t, want, got)
			}
		}
	})
}

// Rows of JSON Lines come in order, and only whole values pass as JSON.
func FuzzJSONLines(f *testing.F) {
	for _, content := range []string{"{\"x\": [1, NaN], \"a\": \"\\u00e9\"}\r\n\n{\"a\": null}\n", "{\"x\": 1}\n{\"x\": [\n{\"x\": 2, \"x\": 3}", "[{\"x\": 1}]"} {
		f.Add(content)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		opened, err := Open(t.Context(), save(t, dir, "a.jsonl", content), Options{Names: []string{"x"}})
		if err != nil {
			return
		}
		line := 0
		for row, err := range opened.Rows(t.Context()) {
			require.NoError(t, err)
			require.Greater(t, row.Line, line)
			line = row.Line
			for _, cell := range row.Cells {
				if cell.Kind == JSON && row.Err == nil {
					require.NoError(t, CheckJSON(cell.Text))
				}
			}
		}
	})
}
