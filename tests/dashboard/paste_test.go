//go:build browser

package dashboard

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// pasted gives the JSON that Try it makes of a text, or else why it is refused.
func pasted(page *browser.Page, text, datatype, shape string) string {
	return browser.Eval[string](page, `import('./assets/try/table.js')
		.then(({ tensorJSON }) => tensorJSON(%s, { datatype: %s, shape: JSON.parse(%s) }))
		.catch((error) => error.message)`, text, datatype, shape)
}

// The tests of package bulk run the same cases through `jetinfer batch`.
func (d dashboard) readsCellsAsBatchDoes(t *testing.T) {
	var cases []struct {
		Datatype, Table, Refused string
		Want                     []string
	}
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/numbers.json")), &cases))
	require.NotEmpty(t, cases)
	page := d.open(t, "try/double")
	page.AwaitText("h1", "Try it")
	for _, c := range cases {
		got := pasted(page, c.Table, c.Datatype, "[-1]")
		if c.Refused != "" {
			assert.Regexp(t, `^Row 1, cell \d: `, got, c.Table)
			assert.Contains(t, got, ": “"+c.Refused+"” ", c.Table)
			continue
		}
		values := strings.Split(strings.NewReplacer("[", "", "]", "", "true", "1", "false", "0").Replace(got), ", ")
		for i, value := range values {
			if _, err := strconv.ParseInt(value, 10, 64); err == nil && c.Datatype == "INT64" {
				continue // A float would round it.
			}
			number, err := strconv.ParseFloat(value, 64)
			require.NoError(t, err, "%q gives %s", c.Table, got)
			values[i] = fmt.Sprint(number)
		}
		assert.Equal(t, c.Want, values, c.Table)
	}
}

func (d dashboard) keepsTheRowsOfATable(t *testing.T) {
	page := d.open(t, "try/double")
	page.AwaitText("h1", "Try it")
	for _, c := range [][3]string{
		{"1,5\n2,25\n", "[-1, 1]", "[[1.5], [2.25]]"},
		{"1,5\n2,25\n", "[-1]", "[1.5, 2.25]"},
		{"1,5\n2,25\n", "[-1, 2]", "[[1, 5], [2, 25]]"},
		{"1, 5\n2, 25\n", "[-1, -1]", "[[1, 5], [2, 25]]"},
		{"1,5 2,5\n3,5 4", "[-1, -1]", "[[1.5, 2.5], [3.5, 4]]"},
		{"1\t2\t\r\n\r\n3\t4\t\r\n\t\t\r\n", "[-1, 2]", "[[1, 2], [3, 4]]"},
		{"255 255 255", "[-1, 3]", "[[255, 255, 255]]"},
		{"1 2\n3 4", "[-1, 1, 2, 2]", "[[[[1, 2], [3, 4]]]]"},
		{"1 2 3 4", "[-1, 1, 2, 2]", "[[[[1, 2], [3, 4]]]]"},
		{"1 2 3 4", "[2, 2]", "[[1, 2], [3, 4]]"},
		{"5\n", "[]", "5"},

		{"1,5\n2,25\n", "[-1, -1]", "Row 1, cell 1: “1,5” could be one number or several."},
		{"1,5\n\n2,25\n", "[-1, -1]", "Row 1, cell 1: “1,5” could be one number or several."},
		{"7 8\n1 200", "[-1, 1]", "Row 1 has 2 cells, but shape [-1, 1] takes 1 cell in a row."},
		{"1 200", "[-1]", "Row 1, cell 1: “1 200” could be one number or several."},
		{"1,200\n35,000", "[-1, 1]", "Row 1, cell 1: “1,200” could be 1200 or 1.200"},
		{"1,200\n35,000", "[-1, 2]", "Row 2, cell 1: “35,000” could be one number or several."},
		{"1\t\n\t4", "[-1, 2]", "Row 1, cell 2 is empty."},
		{"1\t2\n\t4", "[-1, 2]", "Row 2, cell 1 is empty."},
		{"1\t2\n\t\n3\t4", "[-1, 2]", "Row 2, cell 1 is empty."},
		{"1,,3", "[-1]", "Row 1, cell 2 is empty."},
		{"1,5\n\n3,5", "[-1, 1]", "Row 2, cell 1 is empty."},
		{"1\t2\t3\n4\t5\t6", "[-1, 2]", "Row 1 has 3 cells, but shape [-1, 2] takes 2 cells in a row."},
		{"1\t2\t3\t4", "[-1, 2]", "Row 1 has 4 cells, but shape [-1, 2] takes 2 cells in a row."},
		{"1\n2", "[-1, 2]", "Row 1 has 1 cell, but shape [-1, 2] takes 2 cells in a row."},
		{"1\t2\n3\n4\t5\t6", "[-1, 2]", "Row 2 has 1 cell, but row 1 has 2."},
		{"1\t2\n3\t4", "[-1]", "Row 1 has 2 cells and the table 2 rows, but shape [-1] takes one row or one column."},
		{"1\t2\n3\t4", "[1, 2]", "The table has 2 rows, but shape [1, 2] takes 1."},
		{"a\tb\n1\t2", "[-1, 2]", "Row 1, cell 1: “a” is not a number. If row 1 is a header, leave it out."},
		{"\nlength,width\n1,2", "[1, 2]", "Row 2, cell 1: “length” is not a number. If row 2 is a header"},
		{"sepal length sepal width\n1 2", "[-1, 2]", "Row 1, cell 1: “sepal” is not a number. If row 1 is a header"},
		{"NaN\tinf\n1\tx", "[-1, 2]", "Row 2, cell 2: “x” is not a number."},
		{",", "[-1]", "Enter some numbers."},
	} {
		got := pasted(page, c[0], "FP32", c[1])
		assert.True(t, strings.HasPrefix(got, c[2]), "%q for shape %s gives %s", c[0], c[1], got)
	}
}
