package table

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJSONArrays(t *testing.T) {
	want := []string{"id|x", `1|[1,NaN]`, `a\",]}|{"k":[]}`}
	for name, content := range map[string]string{
		"one line": `[{"id":1,"x":[1,NaN]},{"id":"a\\\",]}","x":{"k":[]}}]`,
		"indented": "\ufeff\r\n[\r\n {\"id\": 1, \"x\": [\r\n  1,\r\n  NaN\r\n ]},\r\n" + ` {"x":{"k":[]}, "id":"a\\\",]}"},` + "\r\n]\r\n",
	} {
		got, err := read(t, "a.json", content, Options{})
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
	}

	for _, content := range []string{`[{"a":NaN,"b":"NaN 0N","c":-Infinity,"d":[Infinity,"0I"]}]`, `{"a":NaN,"b":"NaN 0N","c":-Infinity,"d":[Infinity,"0I"]}`} {
		got, err := read(t, "a.json", content, Options{})
		require.NoError(t, err)
		require.Equal(t, []string{"a|b|c|d", `NaN|NaN 0N|-Infinity|[Infinity,"0I"]`}, got)
	}

	long := `{"x":"` + strings.Repeat("a", 1<<20) + `"}`
	got, err := read(t, "a.json", "["+strings.Repeat(long+",", maxRowSize>>20)+long+"]", Options{})
	require.NoError(t, err, "the bound is on a record, not on the line")
	require.Len(t, got, 2+maxRowSize>>20)

	for content, reason := range map[string]string{
		`[{"x":1},{"x":2`:       "record 2: the file ends before its array does",
		`[{"x":1},`:             "record 2: the file ends before its array does",
		`[{"x":1} {"x":2}]`:     "record 1: not valid JSON",
		`[{"x":1},,{"x":2}]`:    "record 2: not valid JSON",
		"[{\"x\":1}]\n[{}]":     "there is more after its array",
		"// a\n[\n{\"x\":1}\n]": "line 2 starts an array",
		"[\n]":                  "has no records",
		"[{\"x\":\"\xe9\"}]\n":  "not UTF-8",
	} {
		_, err := read(t, "a.json", content, Options{})
		require.ErrorContains(t, err, reason, content)
	}
}

// The values are those that testdata/generate.py gave to pyarrow.
func TestParquet(t *testing.T) {
	const null = "<null>"
	want := map[string][3]string{
		"id":       {"9223372036854775807", null, "-1"},
		"unsigned": {"18446744073709551615", "0", null},
		"small":    {"-128", null, "7"},
		"single":   {"0.10000000149011612", "NaN", null},
		"half":     {"0.5", null, "-2"},
		"double":   {"1e+300", "-Infinity", "3"},
		"flag":     {"true", null, "false"},
		"text":     {`'Přerov "茶"`, "'", null},
		"category": {"'b", null, "'b"},
		"bytes":    {`{"b64":"/wA="}`, null, "'plain"},
		"list":     {"[1,null,3]", "[]", null},
		"matrix":   {"[[1.5],[],null,[2,3]]", null, "[[]]"},
		"vector":   {"[1,2]", "[3,4]", "[5,6]"},
		"records":  {`[{"b":1,"a":["x","y"]},null,{"b":null,"a":[]}]`, "[]", null},
		"map":      {`{"k":1,"l":null}`, "{}", null},
		"local":    {"'1969-07-20T20:17:40.123", null, "'1969-07-20T20:17:40.123"},
		"zoned":    {"'1969-07-20T20:17:40.123Z", null, "'1969-07-20T20:17:40.123Z"},
		"date":     {"'1969-07-20", null, "'2024-02-29"},
		"time":     {"'20:17:40.123", null, "'00:00:00"},
		"price":    {"-0.05", null, "1234567.80"},
		"uuid":     {"'00000000-0000-0000-0000-000000000001", null, null},
		"nothing":  {null, null, null},
	}
	for _, name := range []string{"default", "v2", "spark"} {
		opened, err := Open(t.Context(), "testdata/"+name+".parquet", Options{})
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(opened.Columns), len(want)-1)
		rows := 0
		for row, err := range opened.Rows(t.Context()) {
			require.NoError(t, err)
			for i, cell := range row.Cells {
				got := map[Kind]string{Null: null, Text: "'"}[cell.Kind] + cell.Text
				require.Equal(t, want[opened.Columns[i]][rows], got, "%s, %s, %s", name, opened.Columns[i], opened.Place(row.Line))
			}
			rows++
		}
		require.Equal(t, 3, rows)
	}

	whole, err := os.ReadFile("testdata/default.parquet")
	require.NoError(t, err)
	_, err = read(t, "a.parquet", string(whole[:len(whole)/2]), Options{})
	require.ErrorContains(t, err, "a Parquet file that is cut short")
	// The footer has a version, and then a list of row groups that says it has 2^31-1 of them.
	_, err = read(t, "a.parquet", "PAR1\x15\x02\x39\xfc\xff\xff\xff\xff\x07\x00\x0a\x00\x00\x00PAR1", Options{})
	require.ErrorContains(t, err, "damaged")
}

// Whatever is read as a cell of JSON is JSON.
func FuzzArraysAndParquet(f *testing.F) {
	whole, err := os.ReadFile("testdata/v2.parquet")
	require.NoError(f, err)
	f.Add(string(whole))
	f.Add("[\n" + `{"x": [1, NaN], "a": "\"]"}, {"x": {}}]`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		opened, err := Open(t.Context(), save(t, dir, "a.json", content), Options{})
		if err != nil {
			return
		}
		for row := range opened.Rows(t.Context()) {
			for _, cell := range row.Cells {
				if cell.Kind == JSON {
					require.NoError(t, CheckJSON(cell.Text))
				}
			}
		}
	})
}
